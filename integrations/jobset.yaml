# A training job of two nodes, which JobSet restarts as a whole. Replace the image, the script and
# the claim, which must be ReadWriteMany. The image needs ft_profiling.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
spec:
  network:
    publishNotReadyAddresses: true
  failurePolicy:
    maxRestarts: 10
    rules:
      - name: verdictIsStop
        action: FailJobSet
        onJobFailureReasons: [PodFailurePolicy]
  replicatedJobs:
    - name: node
      template:
        spec:
          completionMode: Indexed
          completions: 2
          parallelism: 2
          backoffLimit: 0 # any other failure restarts the whole JobSet
          # A pod that fails exits with the code of `ft-profile verdict`.
          podFailurePolicy:
            rules:
              - action: FailJob # stop: it would fail again in the same way
                onExitCodes: {containerName: trainer, operator: In, values: [12]}
          template:
            spec:
              restartPolicy: Never
              # Else the shell is pid 1, which ignores SIGTERM until it has set its trap.
              shareProcessNamespace: true
              # torchrun gives its workers 30 s, and the summary and the exporters take up to 3 s more.
              terminationGracePeriodSeconds: 45
              containers:
                - name: trainer
                  image: example.com/trainer:latest
                  command:
                    - sh
                    - -c
                    - |
                      until getent hosts "$STORE_HOST" >/dev/null; do sleep 1; done
                      ft-profile run --nnodes="$NODES" --nproc-per-node="$GPUS" \
                        --node-rank="$JOB_COMPLETION_INDEX" \
                        --master-addr="$STORE_HOST" --master-port="$STORE_PORT" "$@" &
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
                      value: train-node-0-0.train
                    - name: STORE_PORT
                      value: "29400"
                    - name: FT_PROFILING_DIR
                      value: /shared/ft-profile
                    # A restart makes the Jobs anew, with other uids. That of the JobSet stays.
                    - name: FT_PROFILING_JOB_ID
                      valueFrom:
                        fieldRef:
                          fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-uid']
                    # Failures count against the machine, not against a pod that is gone.
                    - name: NODE_NAME
                      valueFrom:
                        fieldRef:
                          fieldPath: spec.nodeName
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
