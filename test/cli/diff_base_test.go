package cli

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// newRepository returns a user at the top of an empty repository. The user's temporary files lie outside the repository.
func newRepository(t *testing.T) *user {
	u := newUser(t)
	u.dir = u.mkdir("my repo")
	u.env = append(u.env, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES="+filepath.Dir(filepath.Dir(u.dir)))
	u.git("init", "--initial-branch", "main")
	outside := u.in("..")
	t.Cleanup(outside.expectNoTemporaryFiles)
	return u
}

func (u *user) in(dir string) *user {
	moved := *u
	moved.dir = filepath.Join(u.dir, dir)
	return &moved
}

func (u *user) git(args ...string) {
	u.t.Helper()
	settings := []string{"-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always", "-c", "maintenance.auto=false"}
	cmd := exec.Command("git", append(settings, args...)...)
	cmd.Dir, cmd.Env = u.dir, u.env
	if out, err := cmd.CombinedOutput(); err != nil {
		u.t.Fatalf("git %v: %v\n%s", args, err, out)
	}
}

func (u *user) commit() {
	u.git("add", "--all")
	u.git("commit", "--allow-empty", "--message", "a change")
}

// everyFile describes the working tree and .git, down to when each file was written.
func (u *user) everyFile() string {
	var all strings.Builder
	u.check(filepath.WalkDir(u.dir, func(path string, entry fs.DirEntry, err error) error {
		u.check(err)
		info, err := entry.Info()
		content, _ := os.ReadFile(path) // a directory has none
		fmt.Fprintf(&all, "%s %v %x\n", path, info.ModTime(), sha256.Sum256(content))
		return err
	}))
	return all.String()
}

func (u *user) sinceHead(path string) (lines []string) {
	u.t.Helper()
	for _, plan := range u.diff(0, "--base", "HEAD", path) {
		lines = append(lines, fmt.Sprintf("%s %s %d", plan.Source, plan.Verdict, len(plan.Steps)))
	}
	return lines
}

func TestBaseWorksFromAnywhereAndTouchesNothing(t *testing.T) {
	u := newRepository(t)
	u.write(".gitattributes", "* export-ignore\n")
	u.write("base/kustomization.yaml", "resources: [plan.yaml]\n")
	u.plan("base/plan.yaml", three, on36)
	u.write("clusters/prod/kustomization.yaml", "resources: [../../base]\n")
	u.check(os.Symlink("clusters/prod", filepath.Join(u.dir, "current")))
	u.commit()
	u.plan("base/plan.yaml", three, on35)
	u.git("add", "--all")
	u.plan("base/plan.yaml", three, toVersion37)
	u.check(os.Symlink(u.dir, filepath.Join(u.dir, "../link")))

	before := u.everyFile()
	absolute := filepath.Join(u.dir, "clusters/prod")
	for _, c := range []struct{ dir, path, source string }{
		{".", ".", "clusters/prod Change 5 current"},
		{".", "clusters/", "clusters/prod"},
		{".", "current", "current"},
		{".", "base/plan.yaml", "base/plan.yaml"},
		{"clusters/prod", ".", "."},
		{"base", "../clusters", "../clusters/prod"},
		{"..", absolute, absolute},
		{"..", "link/clusters", "link/clusters/prod"},
		{"../link", "clusters", "clusters/prod"},
	} {
		u.expect(c.path+" from "+c.dir, u.in(c.dir).sinceHead(c.path), "["+c.source+" Change 5]")
	}
	u.expect("the repository", u.everyFile(), before)
}

func TestBaseWithPathsThatComeAndGo(t *testing.T) {
	u := newRepository(t)
	u.plan("gone/deep/plan.yaml", three, on36)
	u.plan("fixed/plan.yaml", "scaling: {members: 2}", on36)
	u.commit()
	u.check(os.RemoveAll(filepath.Join(u.dir, "gone")))
	u.plan("new/plan.yaml", lone, on36)
	u.plan("fixed/plan.yaml", three, on36)

	u.expect("a new path", u.sinceHead("new"), "[new/plan.yaml Added 1]")
	u.expect("a directory that is gone", u.sinceHead("gone/deep"), "[gone/deep/plan.yaml Orphaned 0]")
	u.expect("a file that is gone", u.in("new").sinceHead("../gone/deep/plan.yaml"), "[../gone/deep/plan.yaml Orphaned 0]")
	u.expectText(u.run(0, "diff", "--base", "HEAD", "fixed").stdout, "the old version (fixed/plan.yaml:6: spec.scaling.members")
	u.expectText(u.run(2, "diff", "--base", "HEAD", "never").stderr, "never exists neither now nor at HEAD")

	r := u.run(0, "rehearse", "-o", "json", "--base", "HEAD", "gone")
	u.expectText(r.stderr, "keeps running")
	u.expect("stages", len(u.stages(r)), 0)
	u.expectText(u.run(1, "rehearse", "--base", "HEAD", "fixed").stderr, "HEAD:fixed/plan.yaml:6: spec.scaling.members")
}

func TestBaseInASubmodule(t *testing.T) {
	shared, u := newRepository(t), newRepository(t)
	shared.write("kustomization.yaml", "resources: [plan.yaml]\n")
	shared.plan("plan.yaml", three, on36)
	shared.commit()
	u.git("submodule", "add", shared.dir, "shared")
	u.write("prod/kustomization.yaml", "resources: [../shared]\n")
	u.commit()
	u.in("shared").plan("plan.yaml", three, toVersion37)
	u.in("shared").commit()
	u.expect("the overlay", u.sinceHead("prod"), "[prod Change 5]")
}

func TestBaseExplainsWhatItCannotRead(t *testing.T) {
	u := newRepository(t)
	plan := u.plan("plan.yaml", three, on36)
	u.commit()
	u.plan(plan, three, toVersion37)
	u.commit()
	u.git("config", "uploadpack.allowFilter", "true")
	u.git("clone", "--depth", "1", "file://"+u.dir, "../shallow")
	u.git("clone", "--filter", "blob:none", "file://"+u.dir, "../partial")
	u.in("..").plan(plan, three, on36)

	before := u.in("../partial").everyFile()
	for _, command := range []string{"diff", "rehearse"} {
		for _, c := range []struct{ dir, ref, complaint string }{
			{".", "--output=written", "is not a git revision"},
			{".", "", "is not a git revision"},
			{".", "nowhere", `has no commit "nowhere"`},
			{".", "HEAD~1..HEAD", "has no commit"},
			{".", "HEAD:plan.yaml", "has no commit"},
			{"../shallow", "HEAD~1", "this clone is shallow"},
			{"../partial", "HEAD~1", "partial clone"},
			{"..", "HEAD", "found no git repository"},
		} {
			u.expectText(u.in(c.dir).run(2, command, "--base="+c.ref, plan).stderr, c.complaint)
		}
		u.expectText(u.run(2, command, "--base", "HEAD", "-").stderr, "--base takes one PATH")
	}
	u.expect("the partial clone", u.in("../partial").everyFile(), before)
}

func TestRehearseFromABase(t *testing.T) {
	t.Parallel()
	u := newRepository(t)
	plan := u.plan("plan.yaml", lone, on35)
	u.commit()
	u.plan(plan, lone, on35, "flags: {snapshot-count: 5000}")
	added := u.plan("added.yaml", lone, on35)

	before := u.everyFile()
	for path, want := range map[string]string{plan: "[main:plan.yaml CreateCluster plan.yaml Restart]", added: "[added.yaml CreateCluster]"} {
		var got []any
		for _, stage := range u.stages(u.run(0, "rehearse", "-o", "json", "--base", "main", path)) {
			got = append(got, stage.Source)
			for _, step := range stage.Steps {
				got = append(got, step.Action)
			}
		}
		u.expect("the stages", got, want)
	}
	u.expect("the repository", u.everyFile(), before)
}
