import java.io.FileOutputStream;
import java.io.IOException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicLongArray;

/** Keeps starting threads that compute and write. For each line of input, prints "ok" or what has gone wrong. */
public class Busy {
    static final int STARTERS = 3, TERMS = 2000;
    static final AtomicLongArray rounds = new AtomicLongArray(STARTERS);
    static volatile String harm;

    static long work() throws IOException {
        long sum = 0;
        try (FileOutputStream sink = new FileOutputStream("/dev/null")) {
            for (int term = 1; term <= TERMS; term++) {
                sum += Long.parseLong(Integer.toString(term));
                if (term % 100 == 0) sink.write(term);
            }
        }
        return sum;
    }

    static void startThreads(int starter) {
        try {
            for (;; rounds.incrementAndGet(starter)) {
                FutureTask<Long> task = new FutureTask<>(Busy::work);
                new Thread(task).start();
                if (task.get() != TERMS * (TERMS + 1L) / 2) harm = "a thread had the wrong result";
            }
        } catch (Throwable failure) {
            harm = failure.toString();
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (int number = 0; number < STARTERS; number++) {
            int starter = number;
            new Thread(() -> startThreads(starter)).start();
        }
        while (System.in.read() >= 0) {
            for (int starter = 0; starter < STARTERS; starter++)
                for (long goal = rounds.get(starter) + 5; rounds.get(starter) < goal && harm == null;) Thread.sleep(1);
            System.out.println(harm == null ? "ok" : harm);
        }
        System.exit(0);
    }
}
