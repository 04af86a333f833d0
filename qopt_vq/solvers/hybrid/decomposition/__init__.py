"""Solving a program that is larger than a device, as a sequence of subproblems that fit."""
