package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/preview"
)

// writeStages writes a directory for each change, with a file for each stage of its rehearsal. Plans that have the
// same stages share a directory. The files may hold the plans' secrets, so only their owner can read them.
func writeStages(dir string, report preview.Report) error {
	if err := os.Mkdir(dir, 0o700); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already; name a new directory", dir)
	} else if err != nil {
		return err
	}
	written := map[string]bool{}
	for _, plan := range report.Plans {
		var specs []v1.EtcdLifecyclePlanSpec
		for _, stage := range plan.Stages {
			specs = append(specs, stage.Spec)
		}
		key, _ := json.Marshal(specs) // API types always encode
		if len(specs) == 0 || written[string(key)] {
			continue
		}
		written[string(key)] = true
		own := filepath.Join(dir, fmt.Sprintf("%d-%s-%s", len(written), plan.Namespace, plan.Name))
		if err := os.Mkdir(own, 0o700); err != nil {
			return err
		}
		for i, spec := range specs {
			stage, _ := json.MarshalIndent(v1.EtcdLifecyclePlan{
				TypeMeta: metav1.TypeMeta{APIVersion: v1.GroupVersion.String(), Kind: v1.PlanKind},
				// The plan's variables are already filled in, so they must not be substituted again.
				ObjectMeta: metav1.ObjectMeta{Namespace: plan.Namespace, Name: plan.Name, Labels: map[string]string{"kustomize.toolkit.fluxcd.io/substitute": "disabled"}},
				Spec:       spec,
			}, "", "  ")
			if err := os.WriteFile(filepath.Join(own, fmt.Sprintf("%d.json", i+1)), append(stage, '\n'), 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}
