package cmd

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEveryCitedTopicExists(t *testing.T) {
	citation, cited := regexp.MustCompile(`(?:(?:kubectl secrets|%s) help |problem\.Help\(")([a-z][a-z0-9-]*)`), 0
	check := func(source, text string) {
		for _, match := range citation.FindAllStringSubmatch(text, -1) {
			cited++
			if err := newTestApp().printHelp(match[1]); err != nil {
				t.Errorf("%s: %v", source, err)
			}
		}
	}
	for _, topic := range manualTopics() {
		page, _ := manualPage(topic)
		check("docs/"+topic+".md", page)
	}
	for _, dir := range []string{"../../pkg", "../../internal", "../../deploy"} {
		err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.HasSuffix(path, "_test.go") {
				return err
			}
			text, err := os.ReadFile(path)
			check(path, string(text))
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if cited == 0 {
		t.Error("no citation was found")
	}
}

func TestTheBinaryHasEveryPageButThoseForContributors(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	for _, page := range pages {
		topic := strings.TrimSuffix(filepath.Base(page), ".md")
		if _, has := manualPage(topic); has == (topic == "code" || topic == "contributing") {
			t.Errorf("%s is in the binary: %t", page, has)
		}
	}
	if len(pages) == 0 {
		t.Error("no page was found")
	}
}

var (
	// A command ends with its line, its code span, or a shell operator.
	commandInText = regexp.MustCompile("kubectl secrets ([a-z][a-z-]*)([^`|>#\n]*)")
	quoted        = regexp.MustCompile(`'[^']*'|"[^"]*"`)
	flagInText    = regexp.MustCompile(` --([a-z][a-z0-9-]*)`)
)

// This covers the commands that no test can run, such as those for a cloud or for SSH to cp1.
func TestTheManualNamesOnlyCommandsAndFlagsThatExist(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	pages := map[string]string{"README": string(readme)}
	for _, topic := range manualTopics() {
		pages[topic], _ = manualPage(topic)
	}
	root, checked := newTestApp().root, 0
	root.InitDefaultHelpCmd()
	for topic, page := range pages {
		for _, match := range commandInText.FindAllStringSubmatch(strings.ReplaceAll(page, "\\\n", " "), -1) {
			command, _, err := root.Find(match[1:2])
			if err != nil {
				t.Errorf("%s: %v", topic, err)
				continue
			}
			command.InitDefaultHelpFlag()
			for _, flag := range flagInText.FindAllStringSubmatch(quoted.ReplaceAllString(match[2], ""), -1) {
				checked++
				if command.Flag(flag[1]) == nil {
					t.Errorf("%s: %s has no --%s", topic, match[1], flag[1])
				}
			}
		}
	}
	if checked == 0 {
		t.Error("no flag was found")
	}
}
