package files

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// copyAttributes carries over the ACL and the SELinux label. With an ACL, the mode's
// group bits are its mask: copied alone, they would open the file to the whole group.
func copyAttributes(f *os.File, from string) error {
	const acl, maxAttributeSize = "system.posix_acl_access", 64 << 10
	// The folder's default ACL may have given the new file readers that the old one lacks.
	if err := unix.Fremovexattr(int(f.Fd()), acl); err != nil && !absent(err) {
		return fmt.Errorf("clearing the inherited ACL: %w", err)
	}
	value := make([]byte, maxAttributeSize)
	for _, name := range []string{acl, "security.selinux"} {
		size, err := unix.Getxattr(from, name, value)
		if err == nil {
			err = unix.Fsetxattr(int(f.Fd()), name, value[:size], 0)
		}
		if err != nil && !absent(err) {
			return fmt.Errorf("keeping %s of %s: %w", name, from, err)
		}
	}
	return nil
}

func absent(err error) bool {
	return errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP)
}
