# An example organisation. `turnwell demo` loads it when it is given no site file. None of its accounts is a real person.
currency: USD
pools:
  - name: a100
    title: NVIDIA A100 80 GB
    selector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}
    nodes: 4
    node: {gpus: 8, cpu: 96, memory: 768Gi}
    gpu_memory: 80Gi
    price: 1.8
  - name: h100
    title: NVIDIA H100 80 GB
    selector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
    nodes: 4
    node: {gpus: 8, cpu: 96, memory: 768Gi}
    gpu_memory: 80Gi
    price: 3.2
  - name: a40
    title: NVIDIA A40
    selector: {nvidia.com/gpu.product: NVIDIA-A40}
    nodes: 2
    node: {gpus: 8, cpu: 64, memory: 512Gi}
    gpu_memory: 48Gi
    price: 0.6
  - name: l40s
    title: NVIDIA L40S, shared, in two racks
    selector: {nvidia.com/gpu.product: NVIDIA-L40S}
    nodes: 4
    node: {gpus: 4, cpu: 48, memory: 384Gi}
    gpu_memory: 48Gi
    gpu_sharing: true
    topology: [rack]
    nodes_per_domain: [2]
    price: 0.9

departments:
  - name: research
    title: Research (example)
    storage_limit: 50Ti
    quota: {h100: {guaranteed: 24}, a40: {guaranteed: 8}}
  - name: language
    title: Language group (example)
    parent: research
    quota: {h100: {guaranteed: 16, limit: 24}}
  - name: product
    title: Product (example)
    quota: {h100: {guaranteed: 8, limit: 16}, a40: {guaranteed: 8}}
  - name: discovery
    title: Scientific discovery (example)
    storage_limit: 15Ti
    quota: {a100: {guaranteed: 24}, l40s: {guaranteed: 12}}
  - name: teaching
    title: Teaching (example)
    storage_limit: 2Ti
    quota: {a100: {guaranteed: 8, limit: 16}, l40s: {guaranteed: 4}}

projects:
  - name: llm
    title: Language models (example)
    department: language
    quota: {h100: {guaranteed: 12, limit: 24}}
    approval: {above_gpus: 4}
  - name: speech
    title: Speech (example)
    department: language
    quota: {h100: {guaranteed: 4}}
  - name: vision
    title: Computer vision (example)
    department: research
    quota: {h100: {guaranteed: 8, limit: 16}, a40: {guaranteed: 8}}
  - name: ranking
    title: Search ranking (example)
    department: product
    quota: {h100: {guaranteed: 8}, a40: {guaranteed: 8}}
  - name: proteins
    title: Protein folding (example)
    department: discovery
    quota: {a100: {guaranteed: 16}}
    approval: {above_gpus: 8}
  - name: climate
    title: Climate models (example)
    department: discovery
    quota: {a100: {guaranteed: 8}, l40s: {guaranteed: 12}}
  - name: courses
    title: Course work (example)
    department: teaching
    quota: {a100: {guaranteed: 8}, l40s: {guaranteed: 4}}
    labels: {course: ML-101 (example)}
    policy: {label_values: {course: [ML-101 (example), ML-201 (example)]}}
    budget: {gpu_hours_per_person: 5000, when_spent: warn}

people:
  - email: researcher@demo.example
    title: Example researcher
    roles: [{role: researcher, project: llm}, {role: researcher, project: vision}]
  - email: lead@demo.example
    title: Example project lead
    roles: [{role: project-admin, project: llm}]
  - email: head@demo.example
    title: Example head of research
    roles: [{role: department-admin, department: research}]
  - email: engineer@demo.example
    title: Example product engineer
    roles: [{role: researcher, project: ranking}]
  - email: scientist@demo.example
    title: Example scientist
    roles: [{role: researcher, department: discovery}, {role: researcher, project: speech}]
  - email: student@demo.example
    title: Example student
    roles: [{role: researcher, project: courses}, {role: researcher, project: climate}]
  - email: finance@demo.example
    title: Example finance viewer
    roles: [{role: viewer}]

environments:
  - {name: python, title: Python 3.11, image: "docker.io/library/python:3.11-slim"}

presets:
  - {name: cpu, cpu: 2, memory: 4Gi}
  - {name: 1-gpu, gpus: 1}
  - {name: h100-8g, gpus: 8, cpu: 90, memory: 700Gi}
