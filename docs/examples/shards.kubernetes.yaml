# An Indexed Job, whose image has the runner and the suite. When it has ended, run `runner merge parts/*` on its volume.
# A pod that is evicted is replaced, and the new one resumes its shard. A failed workload is not tried again.
# A CPU limit is a quota, which distorts times, unless the kubelet's CPU manager is `static`.
apiVersion: batch/v1
kind: Job
metadata: {name: suite}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 2
  podFailurePolicy:
    rules: [{action: FailIndex, onExitCodes: {operator: In, values: [2, 3]}}]
  template:
    metadata: {labels: {app: suite}}
    spec:
      restartPolicy: Never
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: suite}}}
      containers:
        - name: shard
          image: suite
          command: [sh, -c]
          args:
            - |
              index=$((JOB_COMPLETION_INDEX + 1))
              if [ -e "parts/$index/scenario.yaml" ]; then folder=--resume; else folder=--out; fi
              exec runner run perf/gate.yaml --shard "$index/4" "$folder" "parts/$index"
          workingDir: /suite
          resources: {limits: {cpu: "4", memory: 8Gi}}
          volumeMounts: [{name: parts, mountPath: /suite/parts}]
      volumes: [{name: parts, persistentVolumeClaim: {claimName: suite-parts}}]
