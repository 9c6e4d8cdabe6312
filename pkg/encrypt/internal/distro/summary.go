package distro

// Summary is what can be told of the config without starting a Pod.
type Summary struct {
	Name string `json:"name"`
	// Files are the copies that the API servers read, as NODE:PATH.
	Files []string `json:"files,omitempty"`
	// Auto is set if Find leads to a config that we may edit, or to servers that we may give one.
	Auto bool `json:"auto"`
	// SSHFlags name the copies where only a login can reach them.
	SSHFlags string `json:"sshFlags,omitempty"`
	// Procedure is how the key is changed, where it belongs to the distribution.
	Procedure string `json:"procedure,omitempty"`
}

// Summarise also returns the finding, as far as it got.
func (f Facts) Summarise() (Summary, Finding) {
	name := f.Recognise()
	finding, err := f.Find()
	owner, managed := f.Owner()
	summary := Summary{Name: string(name), Auto: err == nil && !managed, Procedure: owner.Procedure()}
	if finding.Unconfigured {
		summary.Auto = summary.Auto && f.ClusterConfiguration != "" && f.CheckManifestEdit() == nil
		return summary, finding
	}
	if err != nil && finding.Copies != nil {
		summary.SSHFlags = SSHFlags(finding.Copies)
	}
	for _, found := range finding.Copies {
		summary.Files = append(summary.Files, found.Node+":"+found.Path)
	}
	return summary, finding
}
