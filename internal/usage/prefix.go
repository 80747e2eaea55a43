package usage

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"
)

// longestPrefix bounds a prefix, in bytes. A key's longer parts are left out.
const longestPrefix = 256

// kubernetesRoots are the prefixes under which Kubernetes and OpenShift store their resources.
var kubernetesRoots = []string{"/registry/", "/kubernetes.io/", "/openshift.io/"}

// storedAs maps the folders that are not named after their resource.
var storedAs = map[string]string{
	"minions": "nodes", "controllers": "replicationcontrollers", "ingress": "ingresses",
	"services/specs": "services", "services/endpoints": "endpoints",
}

// notResources are the folders in which the API server keeps its own records.
var notResources = map[string]bool{"masterleases": true, "peerserverleases": true, "ranges": true, "services": true}

// prefixOf returns the first depth parts of a key, and never its last part. Parts end with a slash, or with a colon
// in a key that has no slash. The folder of a Kubernetes resource counts as one part.
func prefixOf(key []byte, depth int) []byte {
	separator := byte('/')
	if bytes.IndexByte(key, separator) < 0 {
		separator = ':'
	}
	// The last byte is left out, because a key may end with a separator.
	key = key[:max(0, min(len(key)-1, longestPrefix))]

	end := 0
	if root, folder := kubernetesFolder(key); folder > 0 {
		end, depth = root+folder, depth-1
	} else if len(key) > 0 && key[0] == separator {
		end = 1
	}
	for range depth {
		end += bytes.IndexByte(key[end:], separator) + 1
	}
	return key[:end]
}

// kubernetesFolder returns the lengths of a Kubernetes root and of the resource's folder after it, with their
// slashes. The folder's length is zero for any other key.
func kubernetesFolder(key []byte) (root, folder int) {
	for _, name := range kubernetesRoots {
		if rest, is := bytes.CutPrefix(key, []byte(name)); is {
			folder = bytes.IndexByte(rest, '/') + 1
			// An API group has a dot in its name, and holds one folder for each resource.
			if first := rest[:folder]; bytes.IndexByte(first, '.') >= 0 || string(first) == "services/" {
				folder += bytes.IndexByte(rest[folder:], '/') + 1
			}
			return len(name), folder
		}
	}
	return 0, 0
}

// resourceOf returns the Kubernetes resource under a prefix, as kubectl names it, or "".
func resourceOf(prefix string) string {
	root, length := kubernetesFolder([]byte(prefix))
	folder := strings.TrimSuffix(prefix[root:][:length], "/")
	if group, resource, hasGroup := strings.Cut(folder, "/"); hasGroup && storedAs[folder] == "" {
		return resource + "." + group
	}
	if notResources[folder] || strings.Contains(folder, ".") {
		return ""
	}
	return cmp.Or(storedAs[folder], folder)
}

// escape makes text printable. Different texts stay different.
func escape(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
