"""trainer.py, talking to `ft_launcher`'s rank monitor."""

from nvidia_resiliency_ext.fault_tolerance import RankMonitorClient
from trainer import Trainer, options


class Beating(Trainer):
    def run(self):
        self.monitor = RankMonitorClient()
        self.monitor.init_workload_monitoring()
        super().run()

    def compute(self):
        super().compute()
        self.monitor.send_heartbeat()


Beating(options()).run()
