# A runtime for Kubeflow Trainer 2, and a job of two nodes that uses it. Replace the image, the
# script and the claim, which must be ReadWriteMany. The image needs ft_profiling.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-profiled
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    numNodes: 1
    torch: {}
  template:
    spec:
      failurePolicy:
        maxRestarts: 10
        rules:
          - name: verdictIsStop
            action: FailJobSet
            onJobFailureReasons: [PodFailurePolicy]
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimit: 0 # any other failure restarts the whole JobSet
              # A pod that fails exits with the code of `ft-profile verdict`.
              podFailurePolicy:
                rules:
                  - action: FailJob # stop: it would fail again in the same way
                    onExitCodes: {containerName: node, operator: In, values: [12]}
              template:
                spec:
                  restartPolicy: Never
                  # Else the shell is pid 1, which ignores SIGTERM until it has set its trap.
                  shareProcessNamespace: true
                  # torchrun gives its workers 30 s, and the summary and the exporters take up to 3 s more.
                  terminationGracePeriodSeconds: 45
                  containers:
                    - name: node
                      image: example.com/trainer:latest
                      command:
                        - sh
                        - -c
                        - |
                          # torchrun takes the nodes and their ranks from Trainer's PET_* variables.
                          ft-profile run "$@" &
                          trap 'kill $!; wait $!; exit 143' TERM
                          wait $! || exec ft-profile verdict "$FT_PROFILING_DIR" --job "$FT_PROFILING_JOB_ID"
                        - sh
                      env:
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
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
spec:
  runtimeRef:
    name: torch-profiled
    kind: TrainingRuntime
  trainer:
    numNodes: 2
    # Give no `command` here: it would replace the runtime's.
    args:
      - train.py
    resourcesPerNode:
      limits:
        nvidia.com/gpu: 8
