"""Sends cycles and totals to telemetry back ends. Each has a module here with `open_backend`."""

# For each back end, the packages that it needs and a module of each.
LIBRARIES: dict[str, dict[str, str]] = {
    "otlp": {
        "opentelemetry-sdk": "opentelemetry.sdk",
        "opentelemetry-exporter-otlp": "opentelemetry.exporter.otlp.proto.common",
    },
    "onelogger": {"nv-one-logger-core": "nv_one_logger.core", "pyyaml": "yaml"},
    "tensorboard": {"tensorboard": "tensorboard"},
    "elastic": {},
    "notify": {"apprise": "apprise"},
}
NOTIFY = "FT_PROFILING_NOTIFY"  # switches `notify` on
BACKENDS = tuple(name for name in LIBRARIES if name != "notify")  # of FT_PROFILING_EXPORT
OF_THE_LEADER = ("tensorboard", "notify")  # they take only a batch's news
