package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"
)

const chartName, chartSource = "etcdplan", "config/chart"

// chartVersion returns a semantic version, which Helm requires. Any other version becomes a prerelease of 0.0.0.
func (r *release) chartVersion() string {
	if semantic, err := version.ParseSemantic(r.version); err == nil {
		return semantic.String()
	}
	return "0.0.0-dev-" + strings.NewReplacer(".", "-", "_", "-").Replace(r.version)
}

// packChart packs the chart's source with the objects of config/, for the image that has this digest.
func (r *release) packChart(digest v1.Hash) error {
	root, err := os.MkdirTemp("", "etcdplan-chart-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(root) }()
	dir := filepath.Join(root, chartName)
	if err := os.CopyFS(dir, os.DirFS(chartSource)); err != nil {
		return err
	}
	if err := r.stampChart(filepath.Join(dir, "Chart.yaml"), digest); err != nil {
		return err
	}
	for _, part := range manifests {
		if err := r.writeObjects(filepath.Join(dir, "manifests", filepath.Base(part)), part); err != nil {
			return err
		}
	}
	archive, err := packDirectory(root)
	if err != nil {
		return err
	}
	r.files[fmt.Sprintf("%s-%s.tgz", chartName, r.chartVersion())], err = compress(archive)
	return err
}

func (r *release) stampChart(file string, digest v1.Hash) error {
	var chart map[string]any
	text, err := os.ReadFile(file)
	if err := errors.Join(err, yaml.Unmarshal(text, &chart)); err != nil {
		return err
	}
	chart["version"], chart["appVersion"] = r.chartVersion(), r.version
	chart["annotations"] = map[string]string{"etcdplan.dev/image-repository": r.repository, "etcdplan.dev/image-digest": digest.String()}
	if text, err = yaml.Marshal(chart); err != nil {
		return err
	}
	return os.WriteFile(file, text, 0o644)
}

// writeObjects writes a file for each object of a kustomization, as the chart's templates expect.
func (r *release) writeObjects(dir, kustomization string) error {
	objects, err := kustomize(kustomization)
	if err := errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	for i, object := range objects.Resources() {
		text, err := object.AsYAML()
		file := filepath.Join(dir, fmt.Sprintf("%02d-%s.yaml", i, strings.ToLower(object.GetKind())))
		if err := errors.Join(err, os.WriteFile(file, []byte(r.stamp.Replace(string(text))), 0o644)); err != nil {
			return err
		}
	}
	return nil
}
