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

// writeStages gives each change a directory, whose files are the stages of its rehearsal. Plans
// that change alike share one. The files hold the plans' secrets, so only their owner can read them.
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
				// Its variables have been filled in.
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
