package main

import (
	"cmp"
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// These types are the part of CycloneDX 1.6 that the SBOM uses.
type (
	sbom struct {
		Format      string `json:"bomFormat"`
		SpecVersion string `json:"specVersion"`
		Version     int    `json:"version"`
		Metadata    struct {
			Component component `json:"component"`
		} `json:"metadata"`
		Components   []component  `json:"components"`
		Dependencies []dependency `json:"dependencies"`
	}
	component struct {
		Ref     string     `json:"bom-ref"`
		Type    string     `json:"type"`
		Name    string     `json:"name"`
		Version string     `json:"version"`
		PURL    string     `json:"purl,omitempty"`
		Hashes  []checksum `json:"hashes,omitempty"`
	}
	checksum struct {
		Algorithm string `json:"alg"`
		Content   string `json:"content"`
	}
	dependency struct {
		Ref       string   `json:"ref"`
		DependsOn []string `json:"dependsOn"`
	}
)

// packSBOM lists each binary, and the modules that Go has linked into it. The image holds only its binary, so the
// list covers the image too. It records no time, so the same binaries give the same list.
func (r *release) packSBOM() error {
	bom := sbom{Format: "CycloneDX", SpecVersion: "1.6", Version: 1}
	bom.Metadata.Component = component{Ref: "etcdplan", Type: "application", Name: "etcdplan", Version: r.version}
	root, libraries := dependency{Ref: bom.Metadata.Component.Ref}, map[string]component{}
	for _, name := range []string{"etcdplan", controller} {
		paths, err := r.built(name)
		if err != nil {
			return err
		}
		for _, platform := range slices.Sorted(maps.Keys(paths)) {
			sum, modules, err := inspect(paths[platform])
			if err != nil {
				return err
			}
			binary := dependency{Ref: platform + "/" + name}
			for _, module := range modules {
				libraries[module.Ref], binary.DependsOn = module, append(binary.DependsOn, module.Ref)
			}
			bom.Components = append(bom.Components, component{Ref: binary.Ref, Type: "application", Name: binary.Ref, Version: r.version, Hashes: []checksum{sum}})
			bom.Dependencies, root.DependsOn = append(bom.Dependencies, binary), append(root.DependsOn, binary.Ref)
		}
	}
	bom.Dependencies = append(bom.Dependencies, root)
	for _, ref := range slices.Sorted(maps.Keys(libraries)) {
		bom.Components = append(bom.Components, libraries[ref])
	}
	text, err := json.MarshalIndent(bom, "", "  ")
	r.files[fmt.Sprintf("etcdplan_%s.cdx.json", r.version)] = append(text, '\n')
	return err
}

// inspect returns a binary's checksum and its modules, of which the first is Go's standard library.
func inspect(path string) (checksum, []component, error) {
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return checksum{}, nil, err
	}
	// A toolchain's experiments follow its version, after a space or a dash.
	goVersion, _, _ := strings.Cut(strings.ReplaceAll(info.GoVersion, "-", " "), " ")
	modules := []component{library("stdlib", strings.TrimPrefix(goVersion, "go"))}
	for _, module := range info.Deps {
		module = cmp.Or(module.Replace, module)
		modules = append(modules, library(module.Path, module.Version))
	}
	content, err := os.ReadFile(path)
	return checksum{"SHA-256", fmt.Sprintf("%x", sha256.Sum256(content))}, modules, err
}

func library(module, version string) component {
	purl := "pkg:golang/" + module + "@" + strings.ReplaceAll(version, "+", "%2B")
	return component{Ref: purl, Type: "library", Name: module, Version: version, PURL: purl}
}
