# Every morning, fails if any cluster cannot be reached, has a problem, or has a key older than 100 days.
# It needs the Secret doctor-kubeconfig, for the account in accounts.yaml.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: doctor-all-contexts
  namespace: kubectl-secrets
spec:
  schedule: "23 6 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A failure is for a person to read; a retry would only repeat it.
      backoffLimit: 0
      activeDeadlineSeconds: 1800
      template:
        spec:
          automountServiceAccountToken: false
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile:
              type: RuntimeDefault
          volumes:
            - name: kubeconfig
              secret:
                secretName: doctor-kubeconfig
          containers:
            - name: doctor
              # Build it from the Dockerfile, and name your own registry.
              image: registry.example/kubectl-secrets:v0.1.0
              args: [doctor, --all-contexts, --max-key-age=100d]
              env:
                - name: KUBECONFIG
                  value: /kubeconfig/config
              volumeMounts:
                - name: kubeconfig
                  mountPath: /kubeconfig
                  readOnly: true
              terminationMessagePolicy: FallbackToLogsOnError
              resources:
                requests:
                  cpu: 100m
                  memory: 128Mi
                limits:
                  memory: 1Gi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
