package cmd

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-secrets/kubectl-secrets/docs"
	"github.com/kubectl-secrets/kubectl-secrets/internal/problem"
	"github.com/kubectl-secrets/kubectl-secrets/pkg/cmd/internal/cli"
)

const helpWidth = 100

// printUsage leads with the examples and the command's own flags. The kubeconfig flags,
// which every kubectl user knows, are left to the options command.
func (a *app) printUsage(command *cobra.Command) error {
	w := command.OutOrStdout()
	if command.HasExample() {
		fmt.Fprintf(w, "Examples:\n%s\n\n", command.Example)
	}
	if command == a.root {
		for _, group := range a.groups {
			fmt.Fprintf(w, "%s:\n", group.title)
			for _, c := range group.commands {
				fmt.Fprintf(w, "  %-17s %s\n", c.Name(), c.Short)
			}
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "Usage:\n  %s COMMAND [flags]\n\n", cli.Name)
		fmt.Fprintf(w, "'%s help' lists the pages of the manual, such as '%[1]s help recovery'.\n", cli.Name)
	} else {
		for _, c := range a.commands {
			if c.Name() == command.Name() {
				printFlags(w, c, a.env.Width(helpWidth))
			}
		}
		fmt.Fprintf(w, "Usage:\n  %s\n\n", command.UseLine())
	}
	fmt.Fprintf(w, "Exit codes: 0 done, 1 findings or work left undone, 2 could not run, 130 interrupted.\n")
	fmt.Fprintf(w, "'%s options' lists the kubeconfig flags (--context, -n, ...), which all commands take.\n", cli.Name)
	return nil
}

func printFlags(w io.Writer, c *cli.Command, width int) {
	headings, sets := []cli.Heading{cli.Everyday}, map[cli.Heading]*pflag.FlagSet{}
	for _, flag := range c.AllFlags() {
		if !slices.Contains(headings, flag.Heading) {
			headings = append(headings, flag.Heading)
		}
		if sets[flag.Heading] == nil {
			sets[flag.Heading] = &pflag.FlagSet{}
		}
		sets[flag.Heading].AddFlag(flag.Flag)
	}
	for _, heading := range headings {
		fmt.Fprintf(w, "%s:\n%s\n", heading, sets[heading].FlagUsagesWrapped(width))
	}
}

func (a *app) optionsCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "options",
		Short:             "List the flags that all commands take",
		Example:           "  kubectl secrets options",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		Run: func(command *cobra.Command, _ []string) {
			fmt.Fprint(command.OutOrStdout(),
				command.Root().PersistentFlags().FlagUsagesWrapped(a.env.Width(helpWidth)))
		},
	}
}

func (a *app) helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND | TOPIC]",
		Short:   "Show a command's flags, or a page of the manual",
		Example: "  kubectl secrets help recovery",
		Args:    cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completion(func(_ context.Context, env *cli.Env, _ string) []string {
			if len(env.Args) > 0 {
				return nil
			}
			names := manualTopics()
			for _, c := range a.commands {
				if !slices.Contains(names, c.Name()) {
					names = append(names, c.Name())
				}
			}
			return names
		}),
		RunE: func(help *cobra.Command, args []string) error {
			a.parsed = true
			if len(args) == 0 {
				defer printTopics(help.OutOrStdout())
				return a.root.Help()
			}
			return a.printHelp(args[0])
		},
	}
}

// printHelp gives both the flags and the page where a command and a topic share the name.
func (a *app) printHelp(name string) error {
	page, isTopic := manualPage(name)
	command, _, err := a.root.Find([]string{name})
	if err == nil && command != a.root {
		if err := command.Help(); err != nil || !isTopic {
			return err
		}
		page = "\n" + page
	}
	if !isTopic {
		return problem.Failf("there is no command or topic %q", name).
			Hintf("the topics are %s", strings.Join(manualTopics(), ", "))
	}
	_, err = io.WriteString(a.root.OutOrStdout(), page)
	return err
}

func printTopics(w io.Writer) {
	fmt.Fprintf(w, "\nThe manual, as '%s help TOPIC':\n", cli.Name)
	for _, topic := range manualTopics() {
		page, _ := manualPage(topic)
		title, _, _ := strings.Cut(page, "\n")
		fmt.Fprintf(w, "  %-20s %s\n", topic, strings.Trim(title, "# \r"))
	}
}

func manualTopics() []string {
	topics, _ := fs.Glob(docs.Pages, "*.md") // Only a bad pattern is an error.
	for i := range topics {
		topics[i] = strings.TrimSuffix(topics[i], ".md")
	}
	return topics
}

var pageLink = regexp.MustCompile(`\[([^\]]+)\]\(([a-z0-9-]+)\.md(#[^)]*)?\)`)

// manualPage returns the Markdown, with each link to another page as the command that shows it.
func manualPage(topic string) (string, bool) {
	page, err := docs.Pages.ReadFile(topic + ".md")
	return pageLink.ReplaceAllStringFunc(string(page), func(link string) string {
		if !slices.Contains(manualTopics(), pageLink.FindStringSubmatch(link)[2]) {
			return pageLink.ReplaceAllString(link, "$1 (docs/$2.md in the source)")
		}
		return pageLink.ReplaceAllString(link, "$1 ("+cli.Name+" help $2)")
	}), err == nil
}
