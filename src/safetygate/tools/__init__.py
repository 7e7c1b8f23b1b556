"""The command line, pytest, the configuration, pages, audits and HELM's runs."""
