"""Rules that turn facts into ranked causes with fixes. No I/O.

    machine   whether a tool or a list of GPU targets can be used
    source    what will stop a source tree from building
    logs      why a build or an import failed
    binary    whether a built extension will load and run

These rule sets do not import each other. They share the modules beside them: version limits, findings and fixes.
"""
