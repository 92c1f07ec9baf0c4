# Start a process worker, which makes the pool:  prefect worker start --pool nightforge --type process
# Then, in this folder:                          prefect deploy --all
pull:
- prefect.deployments.steps.set_working_directory:
    directory: .
deployments:
- name: support
  entrypoint: nightforge.flows.night.improve_agent
  tags:
  - nightforge
  - support
  parameters:
    agent: agents/support
    until: 06:00
    timezone: UTC
    budget: 15.0
  schedules:
  - cron: 0 1 * * *
    timezone: UTC
  work_pool:
    name: nightforge
    job_variables:
      working_dir: '{{ $PWD }}'
