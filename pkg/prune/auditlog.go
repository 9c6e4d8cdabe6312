package prune

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/prune/internal/audit"
)

// AuditLog is an API server's audit log: JSON events, plain or gzipped, of any size.
type AuditLog struct {
	// Name is how messages refer to it.
	Name   string
	Events io.Reader
}

// AuditSummary says how much the audit logs can show.
type AuditSummary struct {
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	Events int       `json:"events"`
	// BulkReaders list or watch Secrets without naming one, so the log does not show which they use.
	BulkReaders []BulkReader `json:"bulkReaders"`
}

// BulkReader is a user who listed or watched Secrets in some namespaces, or in all.
type BulkReader struct {
	User          string   `json:"user"`
	AllNamespaces bool     `json:"allNamespaces"`
	Namespaces    []string `json:"namespaces,omitempty"`
}

func (p *policy) readAuditLogs(ctx context.Context) (*audit.Log, error) {
	log := audit.NewLog()
	for i, file := range p.AuditLogs {
		p.Progress("Reading audit logs", i, len(p.AuditLogs))
		before := log.Events
		err := log.Add(ctx, file.Name, file.Events)
		if errors.Is(err, audit.ErrNotAnEvent) {
			return nil, problem.Failf("--audit-log %s: %w", file.Name, err).
				Then("the manual shows how to unwrap the logs of EKS and AKS", problem.Help("prune-orphans"))
		}
		if err != nil {
			return nil, problem.Failf("--audit-log %s: %w", file.Name, err)
		}
		// A command that failed at the head of a pipe looks just like this.
		if log.Events == before {
			return nil, problem.Failf("--audit-log %s has no events", file.Name)
		}
	}
	return log, nil
}

func (p *Plan) summarizeAuditLog() {
	log := p.policy.auditLog
	p.Audit = &AuditSummary{From: log.From.UTC(), To: log.To.UTC(), Events: log.Events, BulkReaders: []BulkReader{}}
	byUser := map[string][]string{}
	for reader := range log.BulkReaders {
		if reader.Namespace == "" || cmp.Or(p.policy.Namespace, reader.Namespace) == reader.Namespace {
			byUser[reader.User] = append(byUser[reader.User], reader.Namespace)
		}
	}
	for _, user := range slices.Sorted(maps.Keys(byUser)) {
		reader := BulkReader{User: user, AllNamespaces: slices.Contains(byUser[user], "")}
		if !reader.AllNamespaces {
			reader.Namespaces = slices.Sorted(slices.Values(byUser[user]))
		}
		p.Audit.BulkReaders = append(p.Audit.BulkReaders, reader)
	}
	if len(log.WithoutGets) > 0 {
		p.Warnings = append(p.Warnings, "no get of any Secret shows in "+strings.Join(log.WithoutGets, ", ")+
			", so it cannot show that a Secret is unread. Check that the audit policy records get, list and watch on "+
			"secrets. On AKS, use the category kube-audit: kube-audit-admin leaves them out")
	}
	if len(log.CutShort) > 0 {
		p.Warnings = append(p.Warnings,
			"the last event is incomplete, and was left out, in "+strings.Join(log.CutShort, ", "))
	}
}
