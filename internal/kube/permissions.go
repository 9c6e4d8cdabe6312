package kube

import (
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
)

// Permission is a verb on a resource or, with Path set, on a URL such as /metrics.
// An empty Namespace means all of them.
type Permission struct {
	Verb      string
	Resource  schema.GroupResource
	Namespace string
	Name      string
	Path      string
}

func (p Permission) String() string {
	text := p.Verb + " " + p.Path + p.Resource.String()
	if p.Name != "" {
		text += "/" + p.Name
	}
	if p.Namespace != "" {
		text += " in namespace " + p.Namespace
	}
	return text
}

// Require names every one of the permissions that the user lacks, so that a command
// can stop before it starts work.
func (c *Clients) Require(ctx context.Context, permissions ...Permission) error {
	denied, err := c.Denied(ctx, permissions...)
	if err != nil || len(denied) == 0 {
		return err
	}
	names := make([]string, len(denied))
	for i, p := range denied {
		names[i] = p.String()
	}
	return problem.Failf("missing permission to %s", strings.Join(names, "; ")).
		Then("the manual has the least role for each command", problem.Help("rbac"))
}

// Denied returns those of the permissions that the user lacks.
func (c *Clients) Denied(ctx context.Context, permissions ...Permission) ([]Permission, error) {
	allowed := make([]bool, len(permissions))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, p := range permissions {
		group.Go(func() error {
			review, err := c.Authorization.SelfSubjectAccessReviews().Create(ctx, p.review(), metav1.CreateOptions{})
			if err != nil {
				return fmt.Errorf("checking permissions: %w", err)
			}
			allowed[i] = review.Status.Allowed
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var denied []Permission
	for i, p := range permissions {
		if !allowed[i] {
			denied = append(denied, p)
		}
	}
	return denied, nil
}

func (p Permission) review() *authorizationv1.SelfSubjectAccessReview {
	var review authorizationv1.SelfSubjectAccessReview
	if p.Path != "" {
		review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: p.Verb, Path: p.Path}
	} else {
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Verb: p.Verb, Group: p.Resource.Group, Resource: p.Resource.Resource, Namespace: p.Namespace, Name: p.Name,
		}
	}
	return &review
}
