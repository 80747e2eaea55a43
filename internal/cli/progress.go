package cli

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"golang.org/x/term"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cli/load"
	"github.com/etcdplan/etcdplan/internal/cli/rehearsal"
	"github.com/etcdplan/etcdplan/internal/forecast"
)

type style string

const (
	plain  style = ""
	bold   style = "\x1b[1m"
	faint  style = "\x1b[2m"
	green  style = "\x1b[32m"
	yellow style = "\x1b[33m"

	reset     = "\x1b[0m"
	eraseLine = "\r\x1b[K"

	// longWait is how long the plan must wait at a pending gate before a log gets a line about the wait.
	longWait = 2 * time.Second
)

// progress prints a line for each step and each closed gate. On a terminal it also keeps
// a live line below them.
type progress struct {
	out io.Writer
	// terminal is nil if the output is a file or a pipe.
	terminal *os.File
	coloured bool

	mu      sync.Mutex
	started time.Time
	live    string
	// waiting is the message of the Ready condition, which has not changed since waitingSince.
	waiting      string
	waitingSince time.Time
	waitLogged   bool
}

func newProgress(out io.Writer) *progress {
	p := &progress{out: out, started: time.Now()}
	if file, isFile := out.(*os.File); isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		p.terminal, p.coloured = file, os.Getenv("NO_COLOR") == ""
	}
	return p
}

func (p *progress) beginStage(i int, plans []load.Plan) {
	p.clear()
	plan := plans[i].Object
	p.println(bold, fmt.Sprintf("Stage %d of %d: %s", i+1, len(plans), plans[i].Source))
	known := func(earlier load.Plan) bool {
		return earlier.Object.Namespace == plan.Namespace && earlier.Object.Name == plan.Name
	}
	if i > 0 && !slices.ContainsFunc(plans[:i], known) {
		p.println(yellow, fmt.Sprintf("  No earlier stage has the plan %s/%s, so this is a new cluster and not a change.", plan.Namespace, plan.Name))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.started = time.Now()
}

func (p *progress) building(version string) {
	p.println(plain, fmt.Sprintf("  Building etcd %s from its Go module. This takes a minute or two, and later runs reuse the binary.", version))
}

func (p *progress) holding(dir *rehearsal.Dir, clusterIDs map[string]string) {
	p.println(bold, "Holding until interrupted. The cluster keeps running, and the writer has stopped.")
	p.println(plain, "  kubectl --kubeconfig "+shellWord(dir.Kubeconfig())+" get etcdplans -A")
	p.println(plain, "  The members are listed in "+dir.Members()+", and the client certificates are in "+dir.PKI())
	for _, plan := range slices.Sorted(maps.Keys(clusterIDs)) {
		p.println(plain, fmt.Sprintf("  The cluster of %s has the ID %q, which a spec.recovery must name.", plan, clusterIDs[plan]))
	}
}

func (p *progress) backedUp(err error) {
	if err != nil {
		p.println(yellow, "Warning: "+err.Error())
	}
}

// Event implements rehearsal.Observer.
func (p *progress) Event(event rehearsal.Event) {
	if event.Step != nil {
		// The lines that follow show the remaining steps, and a rehearsal is quicker than any estimate.
		event.Message, _, _ = strings.Cut(event.Message, forecast.Outlook)
	}
	switch {
	case event.Step != nil && event.Step.Irreversible:
		p.timed(plain, event.Reason, event.Message+" (point of no return)")
	case event.Warning:
		p.timed(yellow, event.Reason, event.Message)
	case event.Reason == v1.ReasonReconciled:
		p.timed(green, "Ready", event.Message)
	default:
		p.timed(plain, event.Reason, event.Message)
	}
}

// Status implements rehearsal.Observer.
func (p *progress) Status(plan *v1.EtcdLifecyclePlan, writes rehearsal.Writes) {
	waiting := ""
	if plan.Status.ObservedGeneration == plan.Generation && conditions.GetReason(plan, meta.ReadyCondition) == v1.ReasonProgressing {
		waiting = conditions.GetMessage(plan, meta.ReadyCondition)
	}

	p.mu.Lock()
	if waiting != p.waiting {
		p.waiting, p.waitingSince, p.waitLogged = waiting, time.Now(), false
	}
	tell := p.terminal == nil && waiting != "" && !p.waitLogged && time.Since(p.waitingSince) >= longWait
	p.waitLogged = p.waitLogged || tell
	if p.terminal != nil {
		p.live = fmt.Sprintf("%6.1fs  %-17s %s healthy, %d writes, longest pause %d ms  %s",
			time.Since(p.started).Seconds(), plan.Status.Phase, plan.Status.Healthy, writes.Acknowledged, writes.LongestPauseMs, waiting)
		p.drawLive()
	}
	p.mu.Unlock()

	if tell {
		p.timed(plain, v1.ReasonProgressing, waiting)
	}
}

func (p *progress) timed(s style, label, message string) {
	p.mu.Lock()
	elapsed := time.Since(p.started)
	p.mu.Unlock()
	p.println(s, fmt.Sprintf("%6.1fs  %-17s %s", elapsed.Seconds(), label, message))
}

func (p *progress) println(s style, line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.live != "" {
		fmt.Fprint(p.out, eraseLine)
	}
	fmt.Fprintln(p.out, p.styled(s, printable(line)))
	p.drawLive()
}

// drawLive draws the live line. It cuts the line to one row, because eraseLine erases only one row.
func (p *progress) drawLive() {
	if p.live == "" {
		return
	}
	line := []rune(printable(p.live))
	if width, _, err := term.GetSize(int(p.terminal.Fd())); err == nil && width > 0 && len(line) >= width {
		line = line[:width-1]
	}
	fmt.Fprint(p.out, eraseLine, p.styled(faint, string(line)))
}

func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.live != "" {
		fmt.Fprint(p.out, eraseLine)
	}
	p.live = ""
}

func (p *progress) styled(s style, text string) string {
	if !p.coloured || s == plain {
		return text
	}
	return string(s) + text + reset
}

// shellWord quotes a path for a command that people will paste.
func shellWord(word string) string {
	if strings.Trim(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-") == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
