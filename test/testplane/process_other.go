//go:build !linux

package testplane

import "os/exec"

func dieWithParent(*exec.Cmd) {}
