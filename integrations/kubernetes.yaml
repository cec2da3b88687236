# A training job of two nodes. Replace the image, the script and the claim, which must be
# ReadWriteMany. The image needs ft_profiling with its `otlp` extra.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
  ports:
    - name: rendezvous
      port: 29400
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 10
  # A pod that fails exits with the code of `ft-profile verdict`.
  podFailurePolicy:
    rules:
      - action: Ignore # an eviction or a preemption uses up no try
        onPodConditions:
          - type: DisruptionTarget
      - action: FailJob # stop: it would fail again in the same way
        onExitCodes: {containerName: trainer, operator: In, values: [12]}
      - action: Count # restart, or exclude; the pod's termination message names the node to cordon
        onExitCodes: {containerName: trainer, operator: In, values: [10, 11]}
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      # Else the shell is pid 1, which ignores SIGTERM until it has set its trap.
      shareProcessNamespace: true
      # torchrun gives its workers 30 s, and the summary and the exporters take up to 3 s more.
      terminationGracePeriodSeconds: 45
      containers:
        - name: trainer
          image: example.com/trainer:latest
          # The first pod is told to host the store, since torch would elect it by one look-up of
          # a name that may not resolve yet. All wait for that name, and else use addresses.
          command:
            - sh
            - -c
            - |
              if [ "$JOB_COMPLETION_INDEX" = 0 ]; then is_host=1; else is_host=0; fi
              until getent hosts "$STORE_HOST" >/dev/null; do sleep 1; done
              ft-profile run --nnodes="$NODES" --nproc-per-node="$GPUS" --max-restarts=3 \
                --rdzv-backend=c10d --rdzv-endpoint="$STORE_HOST:$STORE_PORT" --rdzv-id=train \
                --rdzv-conf="is_host=$is_host" --local-addr="$POD_IP" "$@" &
              trap 'kill $!; wait $!; exit 143' TERM
              wait $! || exec ft-profile verdict "$FT_PROFILING_DIR" --job "$FT_PROFILING_JOB_ID"
            - sh
          args:
            - train.py
          env:
            - name: NODES
              value: "2"
            - name: GPUS
              value: "8"
            - name: STORE_HOST
              value: train-0.train
            - name: STORE_PORT
              value: "29400"
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # Without this, workers that restart find the keys of those before them in the store.
            - name: TORCH_DISABLE_SHARE_RDZV_TCP_STORE
              value: "1"
            - name: FT_PROFILING_DIR
              value: /shared/ft-profile
            # Pods that replace failed ones join the same job, and a new Job is a new one.
            - name: FT_PROFILING_JOB_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            # Failures count against the machine, not against a pod that is gone.
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: http://otel-collector.monitoring:4318
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - name: shared
              mountPath: /shared
            - name: shm
              mountPath: /dev/shm
      volumes:
        - name: shared
          persistentVolumeClaim:
            claimName: training
        - name: shm
          emptyDir:
            medium: Memory
