"""Locators, each of which finds culprits from one kind of evidence."""
