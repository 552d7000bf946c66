# One shard of a batch for each pod of an Indexed Job. It has not been run on a cluster.
#
# It needs an image with brig and Claude Code, a ReadWriteMany claim `brig-suite` that holds base.yaml
# and scenarios/, and the key:
#
#   kubectl create secret generic brig --from-literal=ANTHROPIC_API_KEY="$ANTHROPIC_API_KEY"
#   kubectl apply -f kubernetes.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: brig
spec:
  completionMode: Indexed
  # The same number as in --shard.
  completions: 8
  parallelism: 8
  # A pod that is tried again does only its unfinished runs, with a fresh share of the budget.
  backoffLimitPerIndex: 1
  podFailurePolicy:
    rules:
      # Bad usage, a run at its own limit, or the budget spent: another try would not help.
      - action: FailIndex
        onExitCodes: {operator: In, values: [1, 3, 5]}
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: brig
          image: registry.example.com/brig:latest
          workingDir: /suite
          # Kubernetes reads $$ as one $.
          command:
            - sh
            - -c
            - >-
              exec brig batch --shard "$$((JOB_COMPLETION_INDEX + 1))/8"
              --base base.yaml scenarios --out results --total-budget-usd 50
          envFrom:
            - secretRef: {name: brig}
          resources:
            requests: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: suite, mountPath: /suite}
      volumes:
        - name: suite
          persistentVolumeClaim: {claimName: brig-suite}
