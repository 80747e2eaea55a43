package docs

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	codeSpan = regexp.MustCompile("`[^`\n]*`")
	// link matches the target of an inline link, an image or a link definition.
	link        = regexp.MustCompile(`(?m)(?:\]\(|^\[[^\]\n]+\]: +)([^)\s]+)`)
	heading     = regexp.MustCompile(`(?m)^#{1,6} +(.+)$`)
	linkTarget  = regexp.MustCompile(`\]\([^)]*\)`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// anchorOf returns the anchor that GitHub derives from a heading.
func anchorOf(title string) string {
	text := linkTarget.ReplaceAllString(strings.TrimSpace(title), "")
	return strings.ReplaceAll(strings.ToLower(punctuation.ReplaceAllString(text, "")), " ", "-")
}

// anchorsIn lists the anchors of a page. GitHub numbers a heading that repeats.
func anchorsIn(page string) []string {
	var anchors []string
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(fence.ReplaceAllString(page, ""), -1) {
		anchor := anchorOf(match[1])
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprintf("%s-%d", anchor, seen[anchor]-1)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}

// linksIn lists the targets of a page's links, outside code.
func linksIn(page string) []string {
	var targets []string
	for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(fence.ReplaceAllString(page, ""), "code"), -1) {
		targets = append(targets, match[1])
	}
	return targets
}

// resolves reports whether a link on the named page leads to a file and an anchor that exist.
// A link to another site is not followed.
func resolves(tree fs.FS, name, target string) bool {
	parsed, err := url.Parse(target)
	if err != nil || parsed.IsAbs() {
		return err == nil
	}
	if parsed.Path != "" {
		name = path.Join(path.Dir(name), parsed.Path)
	}
	if parsed.Fragment == "" {
		_, err := fs.Stat(tree, name)
		return err == nil
	}
	page, err := fs.ReadFile(tree, name)
	return err == nil && slices.Contains(anchorsIn(string(page)), parsed.Fragment)
}

func TestEveryLinkResolves(t *testing.T) {
	pages := files(t, ".md")
	for _, known := range []string{"README.md", "CHANGELOG.md", "docs/reference/plan.md"} {
		if !slices.Contains(pages, known) {
			t.Errorf("the search missed %s, and found %v", known, pages)
		}
	}
	for _, name := range pages {
		for _, target := range linksIn(string(read(t, name))) {
			if !resolves(os.DirFS(root), name, target) {
				t.Errorf("%s: the link to %s is broken", name, target)
			}
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	const page = "# Top\n" +
		"[a](b.md) [b](../docs) [c](#top) [d](b.md#the-clusters---base) [e](b.md#check-1) [f](https://example.com/gone#gone)\n" +
		"`[code](gone.md)`\n```\n[code](gone.md)\n```\n" +
		"[`g`](gone.md) ![h](gone.png) [i](#gone) [two\nlines](b.md#comment) [j](b.md#check-2) [k](../../docs/b.md)\n" +
		"[l]: undefined.md\n"
	tree := fstest.MapFS{
		"docs/a.md": {Data: []byte(page)},
		"docs/b.md": {Data: []byte("## The cluster's `--base`\n## Check\n```sh\n# comment\n```\n### Check\n")},
	}
	broken := slices.DeleteFunc(linksIn(page), func(target string) bool { return resolves(tree, "docs/a.md", target) })
	want := []string{"gone.md", "gone.png", "#gone", "b.md#comment", "b.md#check-2", "../../docs/b.md", "undefined.md"}
	if !slices.Equal(broken, want) {
		t.Errorf("the broken links are %q, want %q", broken, want)
	}
}
