package bugreport

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cli/bugreport/words"
	"github.com/etcdplan/etcdplan/internal/redact"
)

// object is decoded JSON.
type object = map[string]any

var (
	// nameShape matches a name, an ID, a path or an image. It matches no URL, no query and no password before an @.
	nameShape = regexp.MustCompile(`^[\w.+/-]+(:/?[\w.+-][\w.+/-]*)*(@sha256:[\da-f]{64})?$`)
	flagShape = regexp.MustCompile(`^--?([a-z][a-z0-9-]{0,60})(?:=(?s:(.*)))?$`)

	// nameFields hold names, IDs, versions, images and paths, which the report keeps as they are.
	nameFields = strings.Fields(`apiVersion kind name namespace uid resourceVersion type reason action component holderIdentity reportingComponent
		node nodeName host hosts zone address ip podIP hostIP extraSANs key topologyKey fieldPath
		id clusterID memberID backupID incarnation member members leader replaced suspects ahead stopped drained unreachedAgents
		revision fromRevision version clusterVersion dataVersion image images imageID adoptedImage timeZone
		secretName claimName volumeName serviceName serviceAccountName className storageClassName priorityClassName
		path mountPath terminationMessagePath file dataDir backupDir location backupLocation snapshot where
		gitVersion gitCommit goVersion platform kubeletVersion kernelVersion containerRuntimeVersion architecture`)
	// omittedFields are of no use in a report, or may hold anything.
	omittedFields = strings.Fields(`managedFields content unpinned apiServerCA signingRequest certificate authority httpHeaders csi flexVolume`)
	flagFields    = []string{"flags", "adoptedFlags", "displaced"}
	labelFields   = []string{"labels", "matchLabels", "nodeSelector", "selector"}

	// keptLabel and keptAnnotation match the labels and the annotations whose values the report keeps.
	keptLabel      = regexp.MustCompile(`^(component|tier|etcdplan\.dev/.+|app\.kubernetes\.io/(name|component|managed-by|version)|(topology\.)?kubernetes\.io/(hostname|zone|region|os|arch))$`)
	keptAnnotation = regexp.MustCompile(`^(etcdplan\.dev/|kubeadm\.kubernetes\.io/|kubernetes\.io/config\.|reconcile\.fluxcd\.io/)`)
	// jsonAnnotations maps the annotations that hold JSON to a field of the same shape.
	jsonAnnotations = map[string]string{"etcdplan.dev/kept-plan": "spec", "etcdplan.dev/record": "record", "etcdplan.dev/displaced-flags": "flags"}
)

// decode parses JSON, and keeps numbers exact.
func decode(text string, into any) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// field returns what the report keeps of a field's value. A string that no rule covers is judged as a message, so a field
// that a later release adds shows only known words.
func (c *chooser) field(name string, value any) any {
	switch value := value.(type) {
	case object:
		return c.object(name, value)
	case []any:
		if name == "command" || name == "args" {
			return c.arguments(value)
		}
		kept := make([]any, len(value))
		for i, item := range value {
			kept[i] = c.field(name, item)
		}
		return kept
	case string:
		return c.text(name, value)
	default:
		return value
	}
}

func (c *chooser) object(name string, fields object) object {
	kept := object{}
	for key, value := range fields {
		text, isText := value.(string)
		switch {
		case !nameShape.MatchString(key) || slices.Contains(omittedFields, key):
		case slices.Contains(flagFields, name):
			kept[key] = c.flag(strings.TrimLeft(key, "-"), value)
		case name == "annotations":
			kept[key] = c.annotation(key, text)
		case slices.Contains(labelFields, name) && isText && keptLabel.MatchString(key):
			kept[key] = c.text("name", text)
		case slices.Contains(labelFields, name) && key != "matchLabels" && key != "matchExpressions":
			kept[key] = hidden(value)
		case name == "env" && key == "value":
			kept[key] = c.variable(fmt.Sprint(fields["name"]), fmt.Sprint(value))
		case name == "images" && isText:
			kept[key] = c.text("image", text)
		default:
			kept[key] = c.field(key, value)
		}
	}
	return kept
}

func (c *chooser) text(field, text string) any {
	switch {
	case slices.Contains(nameFields, field) && nameShape.MatchString(text):
		c.names[text] = true
		return text
	case field == "template":
		return c.embedded(field, text)
	case field == "schedule" || field == "testSchedule":
		if strings.Trim(text, "0123456789*/,- ") == "" {
			return text
		}
	case field == "message":
		return c.message(text)
	case field == "value" || redact.IsSecret(field):
		return hidden(text)
	}
	return c.value(text)
}

// hidden shows only whether a value is empty.
func hidden(value any) string {
	if value == "" {
		return ""
	}
	return redact.Mask
}

// embedded judges an object that is stored as JSON in a string.
func (c *chooser) embedded(field, text string) any {
	var fields object
	if decode(text, &fields) != nil {
		return hidden(text)
	}
	return c.object(field, fields)
}

func (c *chooser) annotation(name, value string) any {
	switch {
	case jsonAnnotations[name] != "":
		return c.embedded(jsonAnnotations[name], value)
	case keptAnnotation.MatchString(name) && !strings.HasPrefix(value, "{"):
		return c.value(value)
	default:
		return hidden(value)
	}
}

func (c *chooser) variable(name, value string) any {
	if redact.IsSecretVariable(name) {
		return c.withhold(value)
	}
	return c.value(value)
}

// flag keeps a value only if etcd, etcdplan or the API server has such a flag, and the flag holds no secret.
func (c *chooser) flag(name string, value any) any {
	text := fmt.Sprint(value)
	switch {
	case value == nil || text == "true" || text == "false":
		return value
	case !words.Known(name) || redact.IsSecret(name) || strings.HasPrefix(name, "discovery-"):
		return c.withhold(text)
	case name == "name" || strings.HasSuffix(name, "-dir") || strings.HasSuffix(name, "file"):
		return c.text("name", text)
	}
	if number, isNumber := value.(json.Number); isNumber {
		return number
	}
	return c.value(text)
}

// argument is a flag on a command line.
type argument struct {
	start string
	value any
}

// MarshalText is part of encoding.TextMarshaler.
func (a argument) MarshalText() ([]byte, error) {
	if m, isMessage := a.value.(message); isMessage {
		return []byte(a.start + m.chooser.judge(m.text)), nil
	}
	return fmt.Append(nil, a.start, a.value), nil
}

// arguments keeps a command line's program, subcommands and flags. It hides a script, and any other argument.
func (c *chooser) arguments(all []any) []any {
	kept, leading := make([]any, len(all)), true
	for i, one := range all {
		text := fmt.Sprint(one)
		flag := flagShape.FindStringSubmatch(text)
		switch leading = leading && flag == nil && !strings.Contains(text, " "); {
		case flag != nil && strings.Contains(text, "="):
			kept[i] = argument{strings.TrimSuffix(text, flag[2]), c.flag(flag[1], flag[2])}
		case flag != nil || leading:
			kept[i] = c.value(text)
		default:
			kept[i] = c.withhold(text)
		}
	}
	return kept
}
