package load

import (
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"sigs.k8s.io/yaml"

	"github.com/etcdplan/etcdplan/config/crd"
)

// rules is the plan's CRD, compiled as the API server compiles it.
type rules struct {
	structure *schema.Structural
	openAPI   validation.SchemaValidator
	cel       *cel.Validator
}

var planRules = sync.OnceValues(func() (*rules, error) {
	props, err := planSchema()
	if err != nil {
		return nil, err
	}
	props.Properties["metadata"] = metadataSchema()
	delete(props.Properties, "status") // the server ignores it in a plan that is applied

	structure, err := schema.NewStructural(props)
	if err != nil {
		return nil, err
	}
	openAPI, _, err := validation.NewSchemaValidator(props)
	if err != nil {
		return nil, err
	}
	return &rules{structure, openAPI, cel.NewValidator(structure, true, celconfig.PerCallLimit)}, nil
})

// planSchema returns the schema of the CRD's only version.
func planSchema() (*apiextensions.JSONSchemaProps, error) {
	data, err := crd.Bases.ReadFile("bases/etcdplan.dev_etcdlifecycleplans.yaml")
	if err != nil {
		return nil, err
	}
	var definition apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(data, &definition); err != nil {
		return nil, err
	}
	props := &apiextensions.JSONSchemaProps{}
	return props, apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(
		definition.Spec.Versions[0].Schema.OpenAPIV3Schema, props, nil)
}

// metadataSchema describes the metadata that people write. A CRD leaves metadata to the API server's JSON decoder, whose errors name
// neither a label nor a line.
func metadataSchema() apiextensions.JSONSchemaProps {
	type props = apiextensions.JSONSchemaProps
	text := props{Type: "string"}
	texts := props{Type: "object", AdditionalProperties: &apiextensions.JSONSchemaPropsOrBool{Allows: true, Schema: &text}}
	listOf := func(item props) props {
		return props{Type: "array", Items: &apiextensions.JSONSchemaPropsOrArray{Schema: &item}}
	}
	owner := props{Type: "object", Properties: map[string]props{
		"apiVersion": text, "kind": text, "name": text, "uid": text,
		"controller": {Type: "boolean"}, "blockOwnerDeletion": {Type: "boolean"},
	}}
	return props{Type: "object", Properties: map[string]props{
		"name": text, "generateName": text, "namespace": text, "labels": texts, "annotations": texts,
		"finalizers": listOf(text), "ownerReferences": listOf(owner),
	}}
}

// defaulted returns the document as the API server would hold it before validating it.
func (r *rules) defaulted(document *node) any {
	object := document.unstructured()
	defaulting.PruneNonNullableNullsWithoutDefaults(object, r.structure)
	defaulting.Default(object, r.structure)
	return object
}
