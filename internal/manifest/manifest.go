// Package manifest reads and edits the manifests of static pods.
//
// Flag values are as the manifest holds them, which is before the kubelet expands $(NAME)
// and $$. Literal turns text into such a value.
package manifest

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// The programs that the package knows.
const (
	Etcd      = "etcd"
	APIServer = "kube-apiserver"
)

// Parse reads a manifest as the kubelet does.
func Parse(content []byte) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	if err := yaml.Unmarshal(content, pod); err != nil {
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

// Program is one container of a pod, with its command line taken apart.
type Program struct {
	Pod       *corev1.Pod
	Container *corev1.Container
	// Binary is as the command line names it.
	Binary string
	// Flags include those that etcd takes from its environment.
	Flags map[string]string
	// Scripted means that a shell starts it. Flags is then what could be made out.
	Scripted bool
}

// Find returns the container that runs the named program, or nil.
func Find(pod *corev1.Pod, name string) *Program {
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		program := &Program{Pod: pod, Container: container, Flags: map[string]string{}}
		words := slices.Concat(container.Command, container.Args)
		if len(words) == 0 || path.Base(words[0]) != name {
			program.Scripted, words = true, commandInScript(strings.Join(words, " "), name)
		}
		if len(words) == 0 {
			continue
		}
		program.Binary = words[0]
		for _, variable := range container.Env {
			if flag := flagOfVariable(variable); name == Etcd && flag != "" {
				program.Flags[flag] = variable.Value
			}
		}
		for _, arg := range splitArgs(words[1:]) {
			if arg.name != "" {
				program.Flags[arg.name] = arg.value
			}
		}
		return program
	}
	return nil
}

// commandInScript finds the last line that starts the program with flags, or by exec.
func commandInScript(script, name string) []string {
	for _, line := range slices.Backward(strings.Split(strings.ReplaceAll(script, "\\\n", " "), "\n")) {
		words := strings.Fields(strings.NewReplacer(`"`, "", `'`, "").Replace(line))
		for i, word := range words {
			starts := i > 0 && words[i-1] == "exec" || i+1 < len(words) && strings.HasPrefix(words[i+1], "--")
			if path.Base(word) == name && starts && (i == 0 || !strings.HasPrefix(words[i-1], "--")) && !strings.Contains(word, "=") {
				return words[i:]
			}
		}
	}
	return nil
}

// arg is a flag with the words that spell it, or a word that is no flag.
type arg struct {
	name, value string
	at, length  int
}

func splitArgs(words []string) []arg {
	var args []arg
	for i := 0; i < len(words); i += args[len(args)-1].length {
		name, value, joined := strings.Cut(strings.TrimLeft(words[i], "-"), "=")
		switch {
		case !strings.HasPrefix(words[i], "-"):
			args = append(args, arg{at: i, length: 1})
		case joined:
			args = append(args, arg{name, value, i, 1})
		case i+1 < len(words) && !strings.HasPrefix(words[i+1], "-"):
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
	return slices.ContainsFunc(p.Container.Env, func(variable corev1.EnvVar) bool { return flagOfVariable(variable) == flag })
}

// HostPath is where a path in the container lies on the host, or empty.
func (p *Program) HostPath(inContainer string) string {
	found, depth := "", 0
	for _, mount := range p.Container.VolumeMounts {
		at := path.Clean(mount.MountPath)
		rest, within := strings.CutPrefix(path.Clean(inContainer)+"/", strings.TrimSuffix(at, "/")+"/")
		i := slices.IndexFunc(p.Pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.HostPath != nil })
		if within && i >= 0 && len(at) > depth {
			found, depth = path.Join(p.Pod.Spec.Volumes[i].HostPath.Path, mount.SubPath, rest), len(at)
		}
	}
	return found
}

// Literal makes flag values that the kubelet passes on as they were typed.
func Literal(flags map[string]string) map[string]string {
	escaped := make(map[string]string, len(flags))
	for name, value := range flags {
		escaped[name] = strings.ReplaceAll(value, "$", "$$")
	}
	return escaped
}

// ParseProgram is Parse, then Find.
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
