# For the OpenTelemetry Collector's contrib distribution: otelcol-contrib --config otel-collector.yaml
# Traces go to Tempo or Jaeger, and Prometheus scrapes the metrics from port 8889.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  batch: {}

exporters:
  otlp/traces:
    endpoint: tempo:4317
    tls:
      insecure: true
  prometheus:
    endpoint: 0.0.0.0:8889
    # The rules and the dashboard need the labels ft_job_id and ft_node_id.
    resource_to_telemetry_conversion:
      enabled: true
    # Only group rank 0 sends between cycles.
    metric_expiration: 24h

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp/traces]
    metrics:
      receivers: [otlp]
      processors: [batch]
      exporters: [prometheus]
