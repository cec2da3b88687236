"""Sends cycles and totals to telemetry back ends. Each has a module here with `open_backend`."""

# For each back end, the packages that it needs and a module of each.
LIBRARIES: dict[str, dict[str, str]] = {
    "otlp": {
        "opentelemetry-sdk": "opentelemetry.sdk",
        "opentelemetry-exporter-otlp": "opentelemetry.exporter.otlp.proto.common",
    },
    "onelogger": {"nv-one-logger-core": "nv_one_logger.core", "pyyaml": "yaml"},
    "elastic": {},
}
