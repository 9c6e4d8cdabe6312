# Prometheus rules for the metrics of "kubectl secrets doctor -o prometheus", run at least daily.
groups:
  - name: kubectl-secrets
    rules:
      - alert: SecretsDoctorProblem
        expr: kubectl_secrets_check{state="problem"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The check {{ $labels.check }} found a problem on {{ $labels.server }}. Run kubectl secrets doctor."
      - alert: SecretsDoctorWarning
        expr: kubectl_secrets_check{state="warning"} == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "The check {{ $labels.check }} warns on {{ $labels.server }}. Run kubectl secrets doctor."
      - alert: SecretsDoctorUnchecked
        expr: kubectl_secrets_check{state="unchecked"} == 1 and on(context, server) kubectl_secrets_doctor_reached == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "The check {{ $labels.check }} cannot run on {{ $labels.server }}, so it would miss a problem."
      - alert: SecretsDoctorCannotReachCluster
        expr: kubectl_secrets_doctor_reached == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "doctor cannot ask {{ $labels.server }}, so nothing there is checked."
      - alert: SecretsDoctorNotRunning
        expr: time() - kubectl_secrets_doctor_timestamp_seconds > 2 * 86400 or absent(kubectl_secrets_doctor_timestamp_seconds)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "doctor's metrics are missing, or more than two days old."
