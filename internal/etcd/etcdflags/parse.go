// Package etcdflags checks a plan's flags, and spells them for each minor version of etcd.
//
// CEL cannot see into a map of JSON values, so Parse is the one check that both the
// command line and the controller use.
package etcdflags

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/etcdplan/etcdplan/internal/redact"
)

// Invalid returns the error for a flag that cannot be used. Its BadValue is the key, as the plan
// spells it. The message gives the cause and the fix.
func Invalid(key, message string) *field.Error {
	shown := key
	if !validName.MatchString(strings.TrimLeft(key, "-")) {
		shown = strconv.Quote(key)
	}
	return field.Invalid(field.NewPath("spec", "flags", shown), key, message)
}

const maxValueLength = 4096

var validName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,99}$`)

// Parse turns a plan's flags into names without dashes, and values as etcd reads them. It reports every flag
// that is malformed or not allowed, in the order of their keys.
func Parse(declared map[string]apiextensionsv1.JSON) (map[string]string, field.ErrorList) {
	flags := make(map[string]string, len(declared))
	var problems field.ErrorList
	for _, key := range slices.Sorted(maps.Keys(declared)) {
		name := strings.TrimLeft(key, "-")
		value, err := parseFlag(name, declared[key].Raw)
		if _, twice := flags[name]; twice && err == nil {
			err = errors.New("is given twice, with and without dashes; remove one")
		}
		if err != nil {
			problems = append(problems, Invalid(key, err.Error()))
			continue
		}
		flags[name] = value
	}
	return flags, problems
}

func parseFlag(name string, raw []byte) (string, error) {
	if !validName.MatchString(name) {
		return "", errors.New("is not a flag's name; use lower-case letters, digits and dashes, and put the value after the colon")
	}
	value, err := parseValue(raw)
	if rejection := checkAllowed(name, value); rejection != nil {
		return "", rejection
	}
	if err != nil {
		return "", err
	}
	switch name {
	case Quota:
		if _, err := strconv.ParseInt(value, 0, 64); err != nil {
			return "", fmt.Errorf("%q is not a number of bytes; for 8 GiB, write 8589934592", redact.Value(value))
		}
	case featureGates:
		if _, err := parseGates(value); err != nil {
			return "", err
		}
	}
	return value, nil
}

func parseValue(raw []byte) (string, error) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	var decoded any
	if err := decoder.Decode(&decoded); err != nil || decoded == nil {
		return "", errors.New(`has no value; give one, such as true or "", or remove the flag`)
	}
	switch value := decoded.(type) {
	case bool:
		return strconv.FormatBool(value), nil
	case json.Number:
		// Some tools write a large whole number as 8e+09, which etcd does not read.
		if number, _, err := big.ParseFloat(value.String(), 10, 128, big.ToNearestEven); err == nil {
			if whole, accuracy := number.Int64(); accuracy == big.Exact && number.IsInt() {
				return strconv.FormatInt(whole, 10), nil
			}
		}
		return value.String(), nil
	case string:
		if strings.ContainsFunc(value, unicode.IsControl) {
			return "", errors.New("holds a line break or another control character; write the value on one line")
		}
		if len(value) > maxValueLength {
			return "", fmt.Errorf("is longer than %d bytes; shorten it", maxValueLength)
		}
		return value, nil
	default:
		return "", errors.New("must be a string, a number or a boolean; join a list with commas")
	}
}

// Args renders flags for etcd's command line, sorted.
func Args(flags map[string]string) []string {
	args := make([]string, 0, len(flags))
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		args = append(args, "--"+name+"="+flags[name])
	}
	return args
}

// Literal escapes every "$" in the values of flags, so that the kubelet passes the values to etcd
// unchanged and expands no variable in them.
func Literal(flags map[string]string) map[string]string {
	escaped := make(map[string]string, len(flags))
	for name, value := range flags {
		escaped[name] = strings.ReplaceAll(value, "$", "$$")
	}
	return escaped
}
