"""Tests a delegate or a package of custom ops against the plugin contract and the reference kernels."""

from delegant_conformance.case import Example
from delegant_conformance.report import Check, Failure, Report
from delegant_conformance.runner import conform
from delegant_conformance.settings import CHECKS, Settings

__all__ = ["CHECKS", "Check", "Example", "Failure", "Report", "Settings", "conform"]
