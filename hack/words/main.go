// Command words lists the words in the strings of the programs whose messages a bug report holds.
//
// Usage: words FILE
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdplan/etcdplan/internal/cli/bugreport/words"
)

// sources matches the packages, among those that the two commands link, whose strings count.
var sources = regexp.MustCompile(`^(github\.com/etcdplan/|go\.etcd\.io/|` +
	`k8s\.io/api/(core|apps|batch|policy)/v1$|k8s\.io/apimachinery/pkg/(api/errors|apis/meta/v1)$|k8s\.io/client-go/(rest|tools/(clientcmd|leaderelection))$|` +
	`sigs\.k8s\.io/controller-runtime/pkg/(manager|internal/controller)$|google\.golang\.org/grpc(/codes|/internal/transport)?$|` +
	`(context|crypto/tls|crypto/x509|flag|io|io/fs|net|net/http|os|runtime|strconv|syscall)$)`)

// unlinked are words that those strings lack: from the kubelet, the scheduler, the API server, object stores and raft's types.
const unlinked = `back-off crashloopbackoff errimagepull imagepullbackoff invalidimagename createcontainerconfigerror containercreating oomkilled
pulling pulled killing assigned preemption preempted helpful victims untolerated insufficient unbound persistentvolumeclaims affinity/selector
anti-affinity mountvolume.setup sandbox statuscode didn haven successfully provisioned provisioning provisioner evicted ephemeral-storage
etcd-servers etcd-servers-overrides etcd-cafile etcd-certfile etcd-keyfile etcd-prefix etcd-compaction-interval advertise-address shutdown-delay-duration
nosuchbucket nosuchkey invalidaccesskeyid signaturedoesnotmatch expiredtoken slowdown putobject getobject listobjectsv2 deleteobject
gb kb mb systemd notified notifying msgapp msgappresp msgheartbeat msgheartbeatresp msgprevote msgprevoteresp msgsnap msgtimeoutnow msgvote msgvoteresp`

var (
	verb = regexp.MustCompile(`%[-+# 0-9.*\[\]]*[a-zA-Z]`)
	// plain matches a word, or a compound of words. It leaves out most encoded data.
	plain = regexp.MustCompile(`^([a-z]{1,30}[0-9]{0,3}|/[a-z]+)([-_.][a-z]{1,20}[0-9]{0,2})*$|^[a-z]+/[a-z]+$`)
	host  = regexp.MustCompile(`\.(com|io|net|org)$`)
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: words FILE")
		os.Exit(2)
	}
	if err := write(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "words:", err)
		os.Exit(1)
	}
}

func write(file string) error {
	list := exec.Command("go", "list", "-deps", "-f", `{{range .GoFiles}}{{$.ImportPath}} {{$.Dir}}/{{.}}{{"\n"}}{{end}}`, "github.com/etcdplan/etcdplan/cmd/...")
	list.Env, list.Stderr = append(os.Environ(), "GOOS=linux", "GOARCH=amd64", "CGO_ENABLED=0"), os.Stderr
	listed, err := list.Output()
	if err != nil {
		return err
	}
	found := map[string]bool{}
	add := func(text string) {
		words.Replace(verb.ReplaceAllString(text, " "), func(word string) string {
			if word = strings.ToLower(word); plain.MatchString(word) && !host.MatchString(word) {
				found[word] = true
			}
			return word
		})
	}
	add(unlinked)
	for line := range strings.Lines(string(listed)) {
		if pkg, path, _ := strings.Cut(strings.TrimSpace(line), " "); sources.MatchString(pkg) && !strings.Contains(path, ".pb.") {
			if err := eachString(path, add); err != nil {
				return err
			}
		}
	}

	// Words that begin alike share a line, so that a new word changes only that line.
	var text []byte
	var start string
	for _, word := range slices.Sorted(maps.Keys(found)) {
		if next := word[:min(len(word), 2)]; next != start && len(text) > 0 {
			text[len(text)-1] = '\n'
		}
		start, text = word[:min(len(word), 2)], append(text, word+" "...)
	}
	text[len(text)-1] = '\n'
	return os.WriteFile(file, text, 0o644)
}

// eachString visits the strings of a Go file, except for its imports and its struct tags.
func eachString(path string, visit func(string)) error {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	if err != nil {
		return err
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.ImportSpec, *ast.StructType:
			return false
		case *ast.BasicLit:
			if text, err := strconv.Unquote(node.Value); err == nil && node.Kind == token.STRING {
				visit(text)
			}
		}
		return true
	})
	return nil
}
