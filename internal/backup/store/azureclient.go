package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
)

// The keys of the Secret for Azure, which are also the variables of the environment.
const (
	azureAccount = "AZURE_STORAGE_ACCOUNT"
	azureKey     = "AZURE_STORAGE_KEY"
	azureSAS     = "AZURE_STORAGE_SAS_TOKEN"
)

// azureDomains are the domains of Blob Storage in Azure's clouds. The first is the default.
var azureDomains = []string{"blob.core.windows.net", "blob.storage.azure.net", "blob.core.usgovcloudapi.net", "blob.core.chinacloudapi.cn"}

// openAzure returns a driver that is configured only by the place and the Secret, unless the credentials are ambient.
func openAzure(at bucketurl.Place, credentials Credentials, network *network) (driver, error) {
	where, ambient := "the Secret", credentials.Ambient && !credentials.has(azureKey, azureSAS)
	if ambient {
		where = "the environment"
		credentials.Secret = map[string]string{
			azureAccount: cmp.Or(credentials.value(azureAccount), os.Getenv(azureAccount)), azureKey: os.Getenv(azureKey), azureSAS: os.Getenv(azureSAS),
		}
	}
	if err := credentials.checkLines(azureAccount, azureKey, azureSAS); err != nil {
		return nil, err
	}
	account := cmp.Or(at.Account, credentials.value(azureAccount))
	switch {
	case account == "" && (at.Endpoint == "" || credentials.has(azureKey)):
		return nil, fmt.Errorf("no storage account is named; add storage_account to the URL, or %s to %s", azureAccount, where)
	case account != "" && !bucketurl.IsAccount(account):
		return nil, fmt.Errorf("%s must be 3 to 24 lower-case letters and digits; correct it in %s", azureAccount, where)
	}
	service, err := azureService(at, account)
	// A key only signs requests, but a shared access signature is a token too.
	if err == nil && ambient && !credentials.has(azureKey) {
		err = network.checkTokenGoesTo(service, azureDomains...)
	}
	if err != nil {
		return nil, err
	}

	d := &azureDriver{bucket: at.Bucket, service: service.String()}
	address := service.JoinPath(at.Bucket).String()
	options := &container.ClientOptions{ClientOptions: policy.ClientOptions{
		Transport: network.storeClient(nil), Retry: policy.RetryOptions{MaxRetries: -1}, Telemetry: policy.TelemetryOptions{Disabled: true},
	}}
	switch {
	case credentials.has(azureKey):
		key, bad := container.NewSharedKeyCredential(account, credentials.value(azureKey))
		if d.fix = fmt.Sprintf("correct %s and %s in %s", azureAccount, azureKey, where); bad != nil {
			return nil, fmt.Errorf("%s is not an account's key, which is in base64; correct it in %s", azureKey, where)
		}
		d.client, err = container.NewClientWithSharedKeyCredential(address, key, options)
	case credentials.has(azureSAS):
		token, bad := url.ParseQuery(strings.TrimPrefix(credentials.value(azureSAS), "?"))
		if d.fix = fmt.Sprintf("correct or renew %s in %s", azureSAS, where); bad != nil || !token.Has("sig") || IsURL(credentials.value(azureSAS)) {
			return nil, fmt.Errorf("%s must be only the query of a shared access signature, such as sv=…&sig=…; correct it in %s", azureSAS, where)
		}
		d.client, err = container.NewClientWithNoCredential(address+"?"+token.Encode(), options)
	case ambient:
		d.fix, options.InsecureAllowCredentialWithHTTP = "check the cloud identity", network.isLocal(service)
		d.client, err = container.NewClient(address, newAzureIdentity(network.identityClient()), options)
	default:
		return nil, lacks(azureKey + " or " + azureSAS)
	}
	return d, err
}

// azureService returns the URL of an account's blobs. Azure has the account in the host's name, and an emulator has
// it in the path.
func azureService(at bucketurl.Place, account string) (*url.URL, error) {
	service, err := url.Parse(cmp.Or(at.Endpoint, cmp.Or(at.Protocol, "https")+"://"+cmp.Or(at.Domain, azureDomains[0])))
	switch {
	case err != nil:
		return nil, errors.New("the URL names no valid server; correct its endpoint or its domain")
	case service.Hostname() == "localhost" || net.ParseIP(service.Hostname()) != nil:
		service.Path = "/" + cmp.Or(strings.Trim(service.Path, "/"), account)
	case at.Endpoint == "":
		service.Host = account + "." + service.Host
	}
	return service, nil
}

// azureIdentity is the SDK's standard chain of credentials, with a time limit and a stable error.
type azureIdentity struct {
	chain *azidentity.DefaultAzureCredential
}

func newAzureIdentity(client *http.Client) azureIdentity {
	// Only the environment names the authority, so nobody else needs to be asked whether it is genuine.
	chain, _ := azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{
		ClientOptions: policy.ClientOptions{Transport: client}, DisableInstanceDiscovery: true,
	}) // GetToken reports a missing chain
	return azureIdentity{chain}
}

func (a azureIdentity) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	if a.chain != nil {
		ctx, cancel := context.WithTimeout(ctx, identityTimeout)
		defer cancel()
		// A server may ask for a token for another service, which it must not get.
		options.Scopes = []string{"https://storage.azure.com/.default"}
		if token, err := a.chain.GetToken(ctx, options); err == nil {
			return token, nil
		}
	}
	return azcore.AccessToken{}, noIdentity("Azure", azureKey)
}

func (d *azureDriver) server() string { return d.service }

func (*azureDriver) rejectionIn(err error) *rejection {
	if r, ok := errors.AsType[*rejection](err); ok {
		return r
	}
	answer, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return nil
	}
	r := &rejection{status: answer.StatusCode, code: answer.ErrorCode}
	switch bloberror.Code(r.code) {
	case bloberror.ContainerNotFound:
		r.kind = errNoBucket
	case bloberror.BlobNotFound:
		r.kind = ErrNotFound
	case bloberror.BlobAlreadyExists, bloberror.ConditionNotMet:
		r.kind = ErrExists
	case bloberror.BlobImmutableDueToPolicy, "BlobImmutableDueToLegalHold", bloberror.LeaseIDMissing, bloberror.SnapshotsPresent:
		r.kind = ErrLocked
	case "FeatureNotSupportedForHierarchicalNamespaceAccounts", "FeatureNotYetSupportedForHierarchicalNamespaceAccounts":
		r.kind = errUnsupported
	}
	return r
}

func (d *azureDriver) advise(r *rejection) error {
	switch code := bloberror.Code(r.code); {
	case code == bloberror.AuthenticationFailed || code == bloberror.InvalidAuthenticationInfo || r.status == http.StatusUnauthorized:
		return errors.New("the store rejects the credentials; " + d.fix)
	case code == bloberror.AuthorizationFailure:
		return fmt.Errorf("the store rejects the credentials, or its firewall rejects this network; %s, or allow the network", d.fix)
	case code == bloberror.BlobArchived:
		return archived(d.bucket)
	default:
		return nil
	}
}
