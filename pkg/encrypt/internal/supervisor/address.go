package supervisor

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strings"
)

// Program is "k3s" or "rke2".
type Program string

const (
	k3s  Program = "k3s"
	rke2 Program = "rke2"
)

var defaultPorts = map[Program]string{k3s: "6443", rke2: "9345"}

func (p Program) variable(name string) string { return strings.ToUpper(string(p)) + "_" + name }
func (p Program) dataDir() string             { return "/var/lib/rancher/" + string(p) }

// Address is a k3s:// or rke2:// location.
type Address struct {
	Program  Program
	hostPort string
}

func (a Address) String() string { return string(a.Program) + "://" + a.hostPort }

func (a Address) host() string {
	host, _, _ := net.SplitHostPort(a.hostPort) // It was made by joining them.
	return host
}

// ParseAddress returns false for any other kind of location.
func ParseAddress(location string) (Address, bool, error) {
	scheme, _, isURL := strings.Cut(location, "://")
	program := Program(scheme)
	if !isURL || defaultPorts[program] == "" {
		return Address{}, false, nil
	}
	parsed, err := url.Parse(location)
	if err != nil || parsed.Hostname() == "" || parsed.User != nil ||
		strings.Trim(parsed.Path, "/")+parsed.RawQuery != "" {
		// The location is left out: it may hold the token.
		return Address{}, true, fmt.Errorf("the location is not of the form %s://host[:port]", program)
	}
	return Address{
		program,
		net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPorts[program])),
	}, true, nil
}
