site_name: cloudsync
site_description: An asyncio SDK that provisions Azure, vSphere and OpenNebula
site_dir: .build/site
use_directory_urls: false # So that the built site also works from a folder.
exclude_docs: /tools/
watch: [cloudsync]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Its fonts would come from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/tools/reference.py]
            filters: public
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            overloads_only: true
            show_signature_annotations: true
            signature_crossrefs: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false
            show_symbol_type_heading: true
            group_by_category: false
            line_length: 88

nav:
  - Overview: index.md
  - quickstart.md
  - Guides:
      - specs.md
      - stacks.md
      - changing.md
      - terraform.md
      - fleets.md
  - Clouds:
      - azure.md
      - vsphere.md
      - opennebula.md
  - Look-up:
      - waiting.md
      - locks.md
      - embedding.md
      - temporal.md
      - testing.md
      - cli.md
  - Evidence:
      - promises.md
      - verification.md
      - benchmarks.md
  - API reference:
      - reference/cloudsync.md
      - reference/azure.md
      - reference/vsphere.md
      - reference/opennebula.md
      - reference/events.md
      - reference/integrations.md
      - reference/testing.md
  - The project:
      - architecture.md
      - contributing.md
