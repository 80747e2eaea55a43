package rotation

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"slices"

	"filippo.io/age"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/pki"
)

// The new CA travels from node to node in the EtcdMembers, encrypted to a key that exists only in the receiving
// agent's memory. So reading the API, or a backup of it, does not reveal the CA's key. The agents' port would not do,
// because whoever has the previous CA's key can read from that port.

// keyHeading divides the CAs from the key in what is encrypted.
const keyHeading = "# key\n"

// exchange adds to the status the request for the new CA, or the answers to other nodes' requests.
func (d *Dir) exchange(request *v1.CARotation, both pki.Trust, status *v1.CertificatesStatus) (err error) {
	_, next := both.IDs()
	if request.CA != "" && request.CA != next && request.Stage != v1.CAForget {
		if d.identity == nil {
			d.identity, err = age.GenerateX25519Identity()
		}
		if err == nil {
			status.Recipient = d.identity.Recipient().String()
		}
		return err
	}
	if d.identity = nil; request.CA == "" || len(request.EncryptFor) == 0 || d.encryptedFor != next {
		d.encrypted, d.encryptedFor = nil, next
	}
	if request.CA == "" || len(request.EncryptFor) == 0 {
		return nil
	}

	status.Encrypted = map[string][]byte{}
	for _, recipient := range request.EncryptFor {
		if status.Encrypted[recipient] = d.encrypted[recipient]; status.Encrypted[recipient] == nil {
			if status.Encrypted[recipient], err = d.encrypt(both, recipient); err != nil {
				status.Encrypted = nil
				return err
			}
		}
	}
	d.encrypted = status.Encrypted
	return nil
}

func (d *Dir) encrypt(both pki.Trust, to string) ([]byte, error) {
	recipient, err := age.ParseX25519Recipient(to)
	if err != nil {
		return nil, err
	}
	content := both.PEM()
	// Under an external CA there is no key, and only the certificates travel.
	if authority, err := d.authority(both); err == nil {
		pair, err := authority.Export()
		if err != nil {
			return nil, err
		}
		content = slices.Concat(content, []byte(keyHeading), pair.KeyPEM)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}

	var encrypted bytes.Buffer
	writer, err := age.Encrypt(&encrypted, recipient)
	if err != nil {
		return nil, err
	}
	_, err = writer.Write(content)
	err = errors.Join(err, writer.Close())
	return encrypted.Bytes(), err
}

// decrypt returns what another node has sent, or nothing. What was sent to an earlier agent is sent again, so no fault is reported.
func (d *Dir) decrypt(request *v1.CARotation) (both pki.Trust, key []byte) {
	if d.identity == nil {
		return both, nil
	}
	reader, err := age.Decrypt(bytes.NewReader(request.Encrypted), d.identity)
	if err != nil {
		return both, nil
	}
	content, err := io.ReadAll(reader)
	if err != nil {
		return both, nil
	}
	certs, key, _ := bytes.Cut(content, []byte(keyHeading))
	sent, err := pki.ParseTrust(certs)
	if _, next := sent.IDs(); err != nil || next != request.CA {
		return both, nil
	}
	return sent, key
}
