package apiserver

import (
	"context"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apiserver/pkg/admission"
)

// backdater makes a CRD look as if it was established a while ago. For a new CRD, apiextensions-apiserver delays each
// create by two seconds, so that its replicas can catch up. This server has no replicas.
type backdater struct{}

// Handles implements admission.Interface.
func (backdater) Handles(operation admission.Operation) bool { return operation == admission.Update }

// Admit implements admission.MutationInterface.
func (backdater) Admit(_ context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	const age = 3 * time.Second
	crd, isCRD := request.GetObject().(*apiextensions.CustomResourceDefinition)
	if !isCRD {
		return nil
	}
	established := apiextensions.FindCRDCondition(crd, apiextensions.Established)
	if established != nil && time.Since(established.LastTransitionTime.Time) < age {
		established.LastTransitionTime.Time = time.Now().Add(-age)
	}
	return nil
}
