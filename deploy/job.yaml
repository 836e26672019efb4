# One replay, shared by three workers. The ConfigMap and the Secret are in docs/deploy.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: kreplay-pay-notify
spec:
  # The number of workers: no more than the topic has partitions.
  # There is no `completions`, so that no pod starts once one has succeeded: it would begin a new run.
  parallelism: 3
  backoffLimit: 6
  # The first rule that fits decides. Exit 1 and kills fit none: the pod is replaced, and the run resumes.
  podFailurePolicy:
    rules:
      # An evicted worker exits 4 too, but nobody meant to stop the run.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      # 2 and 3 need a person. A restart after 4 would undo `kreplay stop`, a guard's abort or max_applied.
      - action: FailJob
        onExitCodes:
          containerName: kreplay
          operator: In
          values: [2, 3, 4]
  template:
    spec:
      restartPolicy: Never
      # After SIGTERM, what is in flight finishes and is checked.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: kreplay
          image: kreplay:0.1.0
          args: [run, /jobs/pay-notify.toml, --yes, --workers=3, --json, --log-format=json, "--metrics=0.0.0.0:9464"]
          envFrom:
            - secretRef:
                name: kreplay
          ports:
            - name: metrics
              containerPort: 9464
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: jobs
              mountPath: /jobs
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: jobs
          configMap:
            name: kreplay-pay-notify
        # Keys are sorted here, at about 100 bytes a record.
        - name: tmp
          emptyDir: {}
