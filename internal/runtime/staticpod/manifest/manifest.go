// Package manifest reads and edits the manifests of static pods.
//
// Flag values are as the manifest holds them, which is before the kubelet expands $(NAME)
// and $$. etcdflags.Literal turns text into such a value.
package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// The programs that the package knows.
const (
	Etcd      = "etcd"
	APIServer = "kube-apiserver"
)

// Parse reads a manifest as the kubelet does. A manifest that begins with a brace is JSON, field names are
// case-sensitive, and a number is not accepted as a string.
func Parse(content []byte) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	content, err := yaml.ToJSON(content)
	if err == nil {
		err = json.Unmarshal(content, pod)
	}
	if err != nil {
		return nil, err
	}
	if pod.Kind != "Pod" || pod.Name == "" || len(pod.Spec.Containers) == 0 {
		return nil, errors.New("it is not a Pod with a name and a container")
	}
	if pod.Namespace == "" {
		pod.Namespace = corev1.NamespaceDefault
	}
	return pod, nil
}

// Program is one container of a pod, with its parsed command line.
type Program struct {
	Pod       *corev1.Pod
	Container *corev1.Container
	// Binary is the program's path, as the command line spells it.
	Binary string
	// Flags holds the program's flags, including those that etcd takes from environment variables.
	Flags map[string]string
	// Scripted is true if a shell starts the program. Flags then holds only what can be read from the script.
	Scripted bool
	// hidden is a word of the script that may expand to any number of flags.
	hidden string
	// exported are the variables that the script sets.
	exported []corev1.EnvVar
}

// Find returns the container that runs the named program, or nil.
func Find(pod *corev1.Pod, name string) *Program {
	var scripted *Program
	for i := range pod.Spec.Containers {
		program := programIn(pod, &pod.Spec.Containers[i], name)
		if program != nil && !program.Scripted {
			return program
		}
		scripted = cmp.Or(scripted, program)
	}
	return scripted
}

func programIn(pod *corev1.Pod, container *corev1.Container, name string) *Program {
	program := &Program{Pod: pod, Container: container, Flags: map[string]string{}}
	words, variables := slices.Concat(container.Command, container.Args), container.Env
	if len(words) == 0 || path.Base(words[0]) != name {
		words, program.exported = commandInScript(strings.Join(words, " "), name)
		program.Scripted, variables = true, slices.Concat(variables, program.exported)
	}
	if len(words) == 0 || (len(words) > 1 && slices.Contains(proxyCommands, words[1])) {
		return nil
	}
	program.Binary = words[0]
	for _, arg := range splitArgs(words[1:]) {
		earlier := program.Flags[arg.name]
		switch word := words[1+arg.at]; {
		case arg.name == "" && strings.ContainsAny(word, "$`") && word != "$@":
			program.hidden = word
		case arg.name == "":
		case earlier != "" && slices.Contains(cumulative, arg.name):
			program.Flags[arg.name] = earlier + "," + arg.value
		default:
			program.Flags[arg.name] = arg.value
		}
	}
	for _, variable := range slices.Backward(variables) {
		flag := flagOfVariable(variable)
		if _, set := program.Flags[flag]; !set && name == Etcd && flag != "" {
			program.Flags[flag] = variable.Value
		}
	}
	return program
}

var (
	// proxyCommands make etcd's binary something other than a member.
	proxyCommands = []string{"gateway", "grpc-proxy"}
	// cumulative are the flags whose values add up when they are repeated. For any other flag, the last value
	// counts.
	cumulative = []string{"feature-gates", "etcd-servers"}
	// flagWord matches a flag. It does not match a negative number, which is a value.
	flagWord = regexp.MustCompile(`^--?[^\d-]`)
)

// arg is a flag, or a word that is not a flag, with its position and length on the command line.
type arg struct {
	name, value string
	at, length  int
}

func splitArgs(words []string) []arg {
	var args []arg
	for i := 0; i < len(words); i += args[len(args)-1].length {
		name, value, joined := strings.Cut(strings.TrimLeft(words[i], "-"), "=")
		switch {
		case !flagWord.MatchString(words[i]):
			args = append(args, arg{at: i, length: 1})
		case joined:
			args = append(args, arg{name, value, i, 1})
		case i+1 < len(words) && !flagWord.MatchString(words[i+1]) && words[i+1] != "--":
			args = append(args, arg{name, words[i+1], i, 2})
		default:
			args = append(args, arg{name, "true", i, 1})
		}
	}
	return args
}

func flagOfVariable(variable corev1.EnvVar) string {
	name, isEtcd := strings.CutPrefix(variable.Name, "ETCD_")
	if !isEtcd || variable.ValueFrom != nil {
		return ""
	}
	return strings.ToLower(strings.ReplaceAll(name, "_", "-"))
}

// FromEnvironment reports whether a variable sets the flag.
func (p *Program) FromEnvironment(flag string) bool {
	return slices.ContainsFunc(slices.Concat(p.Container.Env, p.exported), func(variable corev1.EnvVar) bool { return flagOfVariable(variable) == flag })
}

// HostPath returns the path on the node for a path in the container, or "" if the path is on no hostPath volume.
func (p *Program) HostPath(inContainer string) string {
	found, depth := "", 0
	for _, mount := range p.Container.VolumeMounts {
		at := path.Clean(mount.MountPath)
		rest, within := strings.CutPrefix(path.Clean(inContainer)+"/", strings.TrimSuffix(at, "/")+"/")
		i := slices.IndexFunc(p.Pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.HostPath != nil })
		if !within || len(at) <= depth {
			continue
		}
		// The deepest mount counts. If it is not a hostPath volume, it hides the node's directory.
		if found, depth = "", len(at); i >= 0 {
			found = path.Join(p.Pod.Spec.Volumes[i].HostPath.Path, mount.SubPath, rest)
		}
	}
	return found
}

// ParseProgram parses a manifest, and returns the container that runs the named program.
func ParseProgram(content []byte, name string) (*Program, error) {
	pod, err := Parse(content)
	if err != nil {
		return nil, err
	}
	if program := Find(pod, name); program != nil {
		return program, nil
	}
	return nil, fmt.Errorf("none of its containers runs %s", name)
}
