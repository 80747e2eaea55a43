package manifest

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"

	yamlnode "go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/json"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// Edit returns the manifest with a new image and exactly these flags for the named program. It keeps everything
// else, including comments and unknown fields, but for a UID, with which the kubelet would not restart the pod. It
// parses its result again, and fails unless that is the intended pod.
func Edit(content []byte, name, image string, flags map[string]string) ([]byte, error) {
	program, err := ParseProgram(content, name)
	if err != nil {
		return nil, err
	}
	if program.Scripted {
		return nil, errors.New("a script starts " + name + ", so its flags cannot be edited")
	}
	if program.Pod.UID != "" {
		if content, err = Release(content, name); err != nil {
			return nil, err
		}
		return Edit(content, name, image, flags)
	}
	program.Set(image, flags)

	// JSON and YAML aliases do not survive an edit in place, so a plain YAML copy is the second source to try.
	plain, err := toPlainYAML(content)
	if err != nil {
		return nil, err
	}
	// CRLF is converted, because the encoder would put an empty line after each comment that ends in CRLF.
	sources := [][]byte{bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")), plain}
	if kubeyaml.IsJSONBuffer(content) {
		sources = sources[1:]
	}
	for _, source := range sources {
		edited := writeContainer(source, program)
		if pod, err := Parse(edited); err == nil && equality.Semantic.DeepEqual(pod, program.Pod) {
			return edited, nil
		}
	}
	return nil, errors.New("the edited manifest does not parse to the intended pod")
}

// toPlainYAML rewrites a manifest as YAML without aliases. It decodes JSON as JSON, because YAML lacks some of
// JSON's escapes.
func toPlainYAML(content []byte) ([]byte, error) {
	var document any
	content, err := kubeyaml.ToJSON(content)
	if err == nil {
		err = json.Unmarshal(content, &document)
	}
	if err != nil {
		return nil, err
	}
	return yaml.Marshal(document)
}

// Set changes the image and the flags in memory. An unchanged flag keeps its position and its spelling.
func (p *Program) Set(image string, flags map[string]string) {
	container := p.Container
	stays := func(name string) bool {
		value, kept := flags[name]
		return kept && value == p.Flags[name]
	}
	placed := map[string]bool{}
	rewrite := func(words []string) (rewritten []string) {
		for _, arg := range splitArgs(words) {
			value, kept := flags[arg.name]
			switch {
			case arg.name == "" || stays(arg.name):
				rewritten = append(rewritten, words[arg.at:arg.at+arg.length]...)
			case kept && !placed[arg.name]:
				rewritten = append(rewritten, "--"+arg.name+"="+value)
			}
			placed[arg.name] = true
		}
		return rewritten
	}
	container.Image, container.Command, container.Args = image, rewrite(container.Command), rewrite(container.Args)

	// etcd exits if both a variable and a flag set the same option, so the variable of a changed flag is removed.
	container.Env = slices.DeleteFunc(container.Env, func(variable corev1.EnvVar) bool {
		name := flagOfVariable(variable)
		if _, isFlag := p.Flags[name]; !isFlag {
			return false
		}
		placed[name] = placed[name] || stays(name)
		return !stays(name)
	})

	last := &container.Command
	if len(container.Args) > 0 {
		last = &container.Args
	}
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		if !placed[name] {
			*last = append(*last, "--"+name+"="+flags[name])
		}
	}
	p.Flags = maps.Clone(flags)
}

// writeContainer writes the program's image, command line and variables into the YAML source. It returns nil if
// the source cannot be parsed or encoded.
func writeContainer(source []byte, program *Program) []byte {
	var document yamlnode.Node
	if yamlnode.Unmarshal(source, &document) != nil || len(document.Content) == 0 {
		return nil
	}
	want := program.Container
	for _, container := range field(field(document.Content[0], "spec"), "containers").Content {
		if field(container, "name").Value != want.Name {
			continue
		}
		field(container, "image").Value = want.Image
		setWords(field(container, "command"), want.Command)
		setWords(field(container, "args"), want.Args)
		env := field(container, "env")
		env.Content = slices.DeleteFunc(env.Content, func(entry *yamlnode.Node) bool {
			return !slices.ContainsFunc(want.Env, func(v corev1.EnvVar) bool { return v.Name == field(entry, "name").Value })
		})
	}

	var out bytes.Buffer
	encoder := yamlnode.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if errors.Join(encoder.Encode(&document), encoder.Close()) != nil {
		return nil
	}
	return out.Bytes()
}

// field returns the value of a key in a mapping. If the key is missing, it returns an empty node that is not part
// of the document.
func field(mapping *yamlnode.Node, key string) *yamlnode.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return &yamlnode.Node{}
}

// setWords replaces the items of a list. It reuses the nodes of the words and flags that stay, because the nodes
// carry the comments.
func setWords(list *yamlnode.Node, words []string) {
	old := list.Content
	list.Content = nil
	for _, word := range words {
		i := slices.IndexFunc(old, func(n *yamlnode.Node) bool { return n.Value == word })
		if flag, _, joined := strings.Cut(word, "="); i < 0 && joined {
			i = slices.IndexFunc(old, func(n *yamlnode.Node) bool { return strings.HasPrefix(n.Value+"=", flag+"=") })
		}
		node := &yamlnode.Node{}
		if i >= 0 {
			node = old[i]
			old = slices.Delete(old, i, i+1)
		}
		if node.Value != word || node.Kind == 0 {
			node.SetString(word)
		}
		list.Content = append(list.Content, node)
	}
}
