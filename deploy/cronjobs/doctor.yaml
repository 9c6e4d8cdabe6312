# Every morning, fails if doctor finds a problem or a key older than 100 days. It writes nothing
# and starts no Pod. Needs deploy/rbac/doctor.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: doctor
  namespace: kubectl-secrets
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-secrets-doctor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubectl-secrets-doctor
subjects:
  - kind: ServiceAccount
    name: doctor
    namespace: kubectl-secrets
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: doctor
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
          serviceAccountName: doctor
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: doctor
              # Build it from the Dockerfile, and name your own registry.
              image: registry.example/kubectl-secrets:v0.1.0
              args: [doctor, --max-key-age=100d]
              terminationMessagePolicy: FallbackToLogsOnError
              resources:
                requests:
                  cpu: 100m
                  memory: 128Mi
                limits:
                  memory: 512Mi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
