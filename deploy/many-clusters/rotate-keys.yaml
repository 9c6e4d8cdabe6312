# Every Tuesday, rotates each key that is 90 days old, one cluster at a time, in the order of the
# contexts' names. It needs the Secret rotate-keys-kubeconfig, for the account in accounts.yaml:
# see docs/many-clusters.md.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: rotate-keys
  namespace: kubectl-secrets
spec:
  schedule: "17 9 * * 2"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A failure is for a person to read; a retry would only repeat it.
      backoffLimit: 0
      activeDeadlineSeconds: 43200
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
                secretName: rotate-keys-kubeconfig
          # No key is rotated unless every cluster's snapshots carry their keys. This fails until you
          # have run 'kubectl secrets backup --backup-recipient KEY' once in each.
          initContainers:
            - name: backup
              # Build it from the Dockerfile, and name your own registry.
              image: registry.example/kubectl-secrets:v0.1.0
              args: [backup, --all-contexts, --yes]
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
          containers:
            - name: rotate-keys
              # Build it from the Dockerfile, and name your own registry.
              image: registry.example/kubectl-secrets:v0.1.0
              args: [rotate-keys, --all-contexts, --encryption-config=auto, --min-key-age=90d, --yes]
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
