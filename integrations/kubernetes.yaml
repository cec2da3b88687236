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
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      # torchrun gives its workers 30 s, and the summary and the exporters take up to 3 s more.
      terminationGracePeriodSeconds: 45
      containers:
        - name: trainer
          image: example.com/trainer:latest
          command:
            - ft-profile
            - run
            - --nnodes=2
            - --nproc-per-node=8
            - --max-restarts=3
            - --rdzv-backend=c10d
            - --rdzv-endpoint=train-0.train:29400
            - --rdzv-id=train
            - train.py
          env:
            - name: FT_PROFILING_DIR
              value: /shared/ft-profile
            # Pods that replace failed ones join the same job, and a new Job is a new one.
            - name: FT_PROFILING_JOB_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            # Failures count against the machine, not against a pod that is gone.
            - name: FT_PROFILING_NODE_ID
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
