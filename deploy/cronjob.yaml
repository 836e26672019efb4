# Every hour, the periods that are due. The ConfigMap and the Secret are in docs/deploy.md.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: kreplay-hourly
spec:
  # A period is due at its end plus the job's lateness, so start a little after that.
  schedule: "15 * * * *"
  timeZone: Etc/UTC
  # A second backfill would find the lease taken, and exit 2.
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 5
  jobTemplate:
    spec:
      # The next hour's backfill is the retry.
      backoffLimit: 0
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
              args: [backfill, /jobs/hourly.toml, --yes, --json, --log-format=json]
              envFrom:
                - secretRef:
                    name: kreplay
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
                name: kreplay-hourly
            # Keys are sorted here, at about 100 bytes a record.
            - name: tmp
              emptyDir: {}
