// Package certs groups the commands about certificates and keys: package bootstrap
// checks the key material that a cluster starts from, and package serving gets a
// renewed certificate served. Both read that material with the same code.
package certs
