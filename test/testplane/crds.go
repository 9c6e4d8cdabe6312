package testplane

import (
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// AwaitCRDs returns once every CustomResourceDefinition is served.
func (p *Plane) AwaitCRDs(ctx context.Context) error {
	err := wait.PollUntilContextTimeout(ctx, pollInterval, startTimeout, true, p.crdsEstablished)
	if err != nil {
		return fmt.Errorf("waiting for the CustomResourceDefinitions: %w", err)
	}
	return nil
}

func (p *Plane) crdsEstablished(ctx context.Context) (bool, error) {
	const path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	data, err := p.Client.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(ctx)
	if err != nil {
		return false, err
	}
	var list struct {
		Items []struct {
			Status struct{ Conditions []metav1.Condition }
		}
	}
	if err := json.Unmarshal(data, &list); err != nil {
		return false, err
	}
	for _, crd := range list.Items {
		if !meta.IsStatusConditionTrue(crd.Status.Conditions, "Established") {
			return false, nil
		}
	}
	return true, nil
}
