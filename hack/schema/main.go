// Command schema turns a CRD into JSON schemas for editors and kubeconform.
//
// Usage: schema CRD DIR. It writes DIR/GROUP/KIND_VERSION.json for each version.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

type props = apiextensionsv1.JSONSchemaProps

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: schema CRD DIR")
		os.Exit(2)
	}
	if err := generate(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "schema:", err)
		os.Exit(1)
	}
}

func generate(crdFile, dir string) error {
	data, err := os.ReadFile(crdFile)
	if err != nil {
		return err
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(data, &crd); err != nil {
		return err
	}
	group, kind := crd.Spec.Group, crd.Spec.Names.Kind
	if err := os.MkdirAll(filepath.Join(dir, group), 0o755); err != nil {
		return err
	}
	for _, version := range crd.Spec.Versions {
		text, err := json.MarshalIndent(document(*version.Schema.OpenAPIV3Schema, group+"/"+version.Name, kind), "", "  ")
		if err != nil {
			return err
		}
		name := strings.ToLower(kind) + "_" + version.Name + ".json"
		if err := os.WriteFile(filepath.Join(dir, group, name), append(text, '\n'), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func document(crdSchema props, apiVersion, kind string) props {
	only := func(value string) props {
		return props{Type: "string", Enum: []apiextensionsv1.JSON{{Raw: []byte(strconv.Quote(value))}}}
	}
	s := strict(crdSchema)
	s.Schema, s.Title = "http://json-schema.org/draft-07/schema#", kind
	s.Required = append([]string{"apiVersion", "kind", "metadata"}, s.Required...)
	s.Properties["apiVersion"], s.Properties["kind"] = only(apiVersion), only(kind)
	// A CRD does not describe metadata, and the API server ignores a status that is applied.
	s.Properties["metadata"] = props{Type: "object", Required: []string{"name"}}
	s.Properties["status"] = props{Type: "object"}
	return s
}

// onlyMatches matches a CEL rule that a JSON schema pattern can replace.
var onlyMatches = regexp.MustCompile(`^self\.matches\('([^'\\]*)'\)$`)

// strict forbids the fields that the API server would prune, and drops Kubernetes' own keywords.
func strict(s props) props {
	for name, property := range s.Properties {
		s.Properties[name] = strict(property)
	}
	if s.Items != nil {
		s.Items.Schema = new(strict(*s.Items.Schema))
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
		s.AdditionalProperties.Schema = new(strict(*s.AdditionalProperties.Schema))
	}
	if s.Type == "object" && s.AdditionalProperties == nil && s.XPreserveUnknownFields == nil {
		s.AdditionalProperties = &apiextensionsv1.JSONSchemaPropsOrBool{Allows: false}
	}
	for _, rule := range s.XValidations {
		if match := onlyMatches.FindStringSubmatch(rule.Rule); match != nil && s.Pattern == "" {
			s.Pattern = match[1]
		}
	}
	s.XValidations, s.XPreserveUnknownFields, s.XListType, s.XListMapKeys, s.XMapType = nil, nil, nil, nil, nil
	s.XIntOrString, s.Nullable = false, false
	if s.Type == "integer" {
		s.Format = "" // int32 and int64 are OpenAPI's
	}
	return s
}
