"""From a study's files to statistics, tables, reports and figures."""
