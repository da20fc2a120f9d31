"""Pure functions from what the four readers found to ranked Causes.

    machine   objections, to_targets   whether a tool, or a list of GPU targets, can serve
    source    problems_of              what stands between a source tree and its build
    logs      diagnose                 why a build or an import failed
    binary    judge                    whether a built extension will load and run

Each is named after its reader, and none imports another. The files beside them are what they share:
the limits on versions, and the way from a Finding to its fixes.
"""
