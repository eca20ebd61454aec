# Two ranks add up their numbers with torch.distributed, over gloo, on CPUs.
# On a laptop, start `batchyard up` where `python` has PyTorch.
# With a script in the image, the command can also be `torchrun train.py`.
apiVersion: batchyard.io/v1
kind: Job
metadata: {name: all-reduce}
spec:
  plugins:
    pytorch: []
  policies:
    - {event: PodFailed, action: RestartJob, maxRetry: 1}
  tasks:
    - name: master
      template: &rank
        spec:
          containers:
            - name: main
              image: pytorch/pytorch
              command:
                - python
                - -c
                - |
                  import torch
                  import torch.distributed as dist

                  dist.init_process_group("gloo")
                  number = torch.tensor([dist.get_rank() + 1])
                  dist.all_reduce(number)
                  print(f"rank {dist.get_rank()} of {dist.get_world_size()}: the sum is {number.item()}")
                  dist.destroy_process_group()
    - name: worker
      template: *rank
